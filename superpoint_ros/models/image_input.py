"""The image input of a network, whoever exported it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession

from superpoint_ros.errors import ModelError
from superpoint_ros.images import Size

INPUT_TYPES: dict[str, type[np.generic]] = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(uint8)": np.uint8,
}


@dataclass(frozen=True)
class ImageInput:
    """The name, dtype and axes of a network's only input. A dynamic batch or channel axis has the extent 1."""

    name: str
    dtype: type[np.generic]
    batch_size: int
    channel_count: int
    is_channels_first: bool
    fixed_size: Size | None  # None if the network takes any size
    is_dynamic: bool  # whether any axis is

    @classmethod
    def from_session(cls, session: InferenceSession, path: Path) -> "ImageInput":
        """Read the input of `session`. `path` is for error messages."""
        inputs = session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_TYPES:
            actual = ", ".join(f"{i.name} {i.type} {i.shape}" for i in inputs)
            raise ModelError(f"{path} is no SuperPoint with raw heads: it should take one image, and takes {actual}")
        batch_size, *extents = (n if isinstance(n, int) and n > 0 else 0 for n in inputs[0].shape)
        is_channels_first = extents[2] not in (1, 3)
        channel_count, height, width = extents if is_channels_first else (extents[2], *extents[:2])
        return cls(
            name=inputs[0].name,
            dtype=INPUT_TYPES[inputs[0].type],
            batch_size=batch_size or 1,
            channel_count=channel_count or 1,
            is_channels_first=is_channels_first,
            fixed_size=(width, height) if width and height else None,
            is_dynamic=0 in (batch_size, *extents),
        )

    def get_shape(self, size: Size) -> tuple[int, int, int, int]:
        """Return the tensor's shape for an image of `size`, which a fixed size overrides."""
        width, height = self.fixed_size or size
        if self.is_channels_first:
            return self.batch_size, self.channel_count, height, width
        return self.batch_size, height, width, self.channel_count
