"""A SuperPoint network: gray pixels in, logits and descriptors out, whoever exported it."""

import hashlib
from dataclasses import dataclass, replace

import cv2
import numpy as np
from onnxruntime import InferenceSession

from superpoint_ros.core import Quantization
from superpoint_ros.core.profiles import CELL, LOGIT_CHANNELS
from superpoint_ros.core.tensors import Array
from superpoint_ros.errors import ImageError, ModelError
from superpoint_ros.images import MAX_SIDE, GrayImage
from superpoint_ros.models import tensorrt
from superpoint_ros.models.image_input import ImageInput
from superpoint_ros.models.metadata import METADATA_KEY, ModelMetadata
from superpoint_ros.models.registry import find_model
from superpoint_ros.models.session import check_provider, open_session

TEST_IMAGE_SIZE = (96, 64)

Tensor = Array


@dataclass(frozen=True)
class Head:
    """One of the network's two outputs."""

    name: str
    channels: int
    channels_first: bool
    dtype: np.dtype[np.generic]

    def as_hwc(self, output: Tensor) -> Tensor:
        """Return an [H, W, C] view of the batch's first tensor. The core reads either memory order in place."""
        tensor: Tensor = output[0].astype(np.float32) if self.dtype == np.float16 else output[0]
        return tensor.transpose(1, 2, 0) if self.channels_first else tensor


class Model:
    """A loaded network. Concurrent calls are safe.

    Args:
        model: A model's name, or an ONNX file.
        provider: A key of `session.PROVIDERS`.
        threads: The number of threads for one inference.
        input_max: The value of white for a float input. 0: as the metadata says.
        max_size: The longest side in pixels that images will have, if known. Only TensorRT needs it.
    """

    def __init__(
        self, model: str, provider: str = "CPU", threads: int = 1, input_max: float = 0, max_size: int = 0
    ) -> None:
        try:
            self.path = find_model(model, prefer_float=provider != "CPU")
            self.file_hash = hashlib.sha256(self.path.read_bytes()).hexdigest()
        except (OSError, RuntimeError) as error:  # RuntimeError: ~name of an unknown user
            raise ModelError(f"cannot read the model {model}: {error}") from error
        check_provider(provider)
        # TensorRT's options depend on the input and the metadata, so a CPU session reads those first.
        self.session = open_session(self.path, "CPU" if provider == "TensorRT" else provider, threads)
        self.metadata = self._read_metadata(input_max)
        self._input = ImageInput.from_session(self.session, self.path)
        self.fixed_size = self._input.fixed_size
        self._max_side = MAX_SIDE
        if provider == "TensorRT":
            self._max_side = max(tensorrt.DEFAULT_MAX_SIDE, max_size, *self.fixed_size or ())
            self.session = self._open_tensorrt_session(threads)
        self.heads = self._find_heads()
        self.descriptor_size = self.heads[1].channels
        self.quantization = [
            self._get_quantization(self.heads[0], self.metadata.logits_quantization),
            self._get_quantization(self.heads[1], self.metadata.descriptors_quantization),
        ]

    def __call__(self, gray: GrayImage) -> tuple[Tensor, Tensor]:
        """Return the logits [h, w, 65] and descriptors [h, w, D] of `gray`, padded on the right and at the bottom."""
        logits, descriptors = self._run_session([head.name for head in self.heads], gray)
        return self.heads[0].as_hwc(logits), self.heads[1].as_hwc(descriptors)

    def run_dequantized(self, gray: GrayImage) -> list[Tensor]:
        """Return the same two tensors as contiguous FP32 arrays."""
        pairs = zip(self(gray), self.quantization, strict=True)
        return [np.ascontiguousarray(q.scale_deltas(t.astype(np.int32) - q.zero_point) if q else t) for t, q in pairs]

    def make_input_feed(self, gray: GrayImage) -> dict[str, Tensor]:
        """Pad, scale and reshape an [H, W] image to the session's input."""
        height, width = gray.shape
        multiple, image_input = self.metadata.size_multiple, self._input
        padded_width, padded_height = self.fixed_size or (width + -width % multiple, height + -height % multiple)
        pixels: Tensor = gray
        if (padded_width, padded_height) != (width, height):
            pixels = cv2.copyMakeBorder(gray, 0, padded_height - height, 0, padded_width - width, cv2.BORDER_REPLICATE)
        if image_input.dtype != np.uint8:
            pixels = np.subtract(pixels, self.metadata.input_zero_point, dtype=np.float32)
            pixels *= np.float32(self.metadata.input_scale)
        batch = pixels[None, None] if image_input.is_channels_first else pixels[None, ..., None]
        if image_input.batch_size * image_input.channel_count > 1:
            batch = np.broadcast_to(batch, image_input.get_shape((padded_width, padded_height)))
        return {image_input.name: np.ascontiguousarray(batch, image_input.dtype)}

    def _read_metadata(self, input_max: float) -> ModelMetadata:
        text = self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        metadata = ModelMetadata.from_json(text) if text else ModelMetadata(f"sha256-{self.file_hash[:16]}")
        return replace(metadata, input_scale=input_max / 255) if input_max else metadata

    def _open_tensorrt_session(self, threads: int) -> InferenceSession:
        model, options = tensorrt.configure_tensorrt(
            self.path,
            self.file_hash,
            self._input,
            self.metadata.size_multiple,
            self._max_side,
            tensorrt.load_tensorrt(),
        )
        return open_session(model, "TensorRT", threads, options)

    def _run_session(self, output_names: list[str], gray: GrayImage) -> list[Tensor]:
        height, width = gray.shape
        if max(height, width) > self._max_side:
            raise ImageError(f"{width}×{height} exceeds the network's {self._max_side} pixels a side: set max_size")
        feed = self.make_input_feed(gray)
        try:
            return list(self.session.run(output_names, feed))
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise ModelError(f"{self.path} failed on a {width}×{height} image: {error}") from error

    def _find_heads(self) -> tuple[Head, Head]:
        """Identify the outputs by their shapes on a test image, since exports differ in names and order."""
        width, height = self.fixed_size or TEST_IMAGE_SIZE
        names = [output.name for output in self.session.get_outputs()]
        test_image = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
        outputs = dict(zip(names, map(np.asarray, self._run_session(names, test_image)), strict=True))
        grid = height // CELL, width // CELL
        heads = [
            Head(name, output.shape[1 if is_chw else 3], is_chw, output.dtype)
            for name, output in outputs.items()
            if output.ndim == 4 and ((is_chw := output.shape[2:] == grid) or output.shape[1:3] == grid)
        ]
        logits = [head for head in heads if head.channels == LOGIT_CHANNELS]
        descriptors = [head for head in heads if head.channels != LOGIT_CHANNELS]
        if len(logits) == len(descriptors) == 1:
            values = logits[0].as_hwc(outputs[logits[0].name])
            if values.min() < 0 or not np.allclose(values.sum(-1), 1, atol=0.01):
                return logits[0], descriptors[0]
            raise ModelError(f"{self.path} has decoding baked in: export the logits from before its softmax")
        shapes = [output.shape for output in outputs.values()]
        is_decoded = any(shape[-2:] == (height, width) or (len(shape) > 1 and shape[-1] == 2) for shape in shapes)
        actual = ", ".join(f"{name} {list(output.shape)}" for name, output in outputs.items())
        raise ModelError(
            f"{self.path} {'has decoding baked in' if is_decoded else 'is no SuperPoint'}: a {width}×{height} image "
            f"gives {actual}, where two raw heads are needed, with 65 logits and a descriptor for each 8×8 cell"
        )

    def _get_quantization(self, head: Head, scale_and_zero_point: tuple[float, int] | None) -> Quantization | None:
        if head.dtype.itemsize > 1:
            return None
        if scale_and_zero_point is None:
            from superpoint_ros.models.onnx_graph import read_output_quantization  # needs the onnx package

            scale_and_zero_point = read_output_quantization(self.path, head.name)
        return Quantization(*scale_and_zero_point)
