"""Reads PyTorch's non-zip checkpoint format, which `torch.load` refuses with `weights_only=True`.

The file holds five pickles: a magic number, a version, a description of the machine, the saved object and the keys of
its storages. Each storage follows as a 64-bit element count and the raw elements.
"""

import io
import pickle
from collections import OrderedDict
from typing import BinaryIO

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _TensorUnpickler(pickle.Unpickler):
    """Resolves only the globals that make up a state dict, and never imports a module."""

    def __init__(self, file: BinaryIO, storages: dict[str, Tensor], file_size: int) -> None:
        super().__init__(file, encoding="latin1")
        self._storages, self._available_bytes = storages, file_size

    def find_class(self, module: str, name: str) -> object:
        if module in ("torch", "torch.cuda") and name in STORAGE_TYPES:
            return STORAGE_TYPES[name]
        # New functions each time, since a pickle can set the attributes of whatever it is given.
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return OrderedDict
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: torch.as_strided(storage, shape, strides, offset)
            case "torch._utils._rebuild_parameter":
                return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a state dict")

    def persistent_load(
        self, identifier: tuple[str, torch.dtype, str, str, int, tuple[str, int, int] | None]
    ) -> Tensor:
        """Allocate a storage. Its elements are read after the pickle."""
        _, dtype, key, _device, count, view = identifier
        if key not in self._storages:
            self._available_bytes -= count * dtype.itemsize
            if self._available_bytes < 0:
                raise EOFError("the file is shorter than its tensors")
            self._storages[key] = torch.zeros(count, dtype=dtype)
        return self._storages[key] if view is None else self._storages[key][view[1] : view[1] + view[2]]


def load_legacy_checkpoint(data: bytes) -> object:
    """Return the saved object, with CPU tensors.

    Raises:
        pickle.UnpicklingError: `data` is not in this format, or refers to anything but tensors and containers.
        EOFError: `data` is truncated.
    """
    file, storages = io.BytesIO(data), dict[str, Tensor]()

    def load_pickle() -> object:
        return _TensorUnpickler(file, storages, len(data)).load()

    if load_pickle() != MAGIC_NUMBER:
        raise pickle.UnpicklingError("the magic number is not PyTorch's")
    _version, _machine, checkpoint, keys = (load_pickle() for _ in range(4))
    if not isinstance(keys, list) or set(keys) != set(storages):
        raise pickle.UnpicklingError("the list of storages does not match the tensors")
    for key in keys:
        storage = storages[key]
        count = int.from_bytes(file.read(8), "little")
        if count != len(storage) or file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
            raise EOFError("the file is shorter than its tensors")
    return checkpoint
