"""A model's metadata, stored as JSON in its ONNX file."""

import json
from dataclasses import asdict, dataclass

from superpoint_ros.errors import ModelError

METADATA_KEY = "superpoint_ros"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelMetadata:
    """The defaults describe the usual export of SuperPoint, and apply to a file without metadata."""

    descriptor_space: str  # descriptors compare only within one space
    licence: str = "unknown"
    input_scale: float = 1 / 255  # a float input is (gray - input_zero_point) * input_scale
    input_zero_point: int = 0
    contrast_gain: float = 1  # the maximum gain of the contrast stretch for 8-bit images
    size_multiple: int = 8
    descriptor_grid: str | None = None  # None: the profile's
    nms_refinement_rounds: int = 2  # 0 for a detector that was trained for one round of suppression
    logits_quantization: tuple[float, int] | None = None  # scale and zero point of an 8-bit output
    descriptors_quantization: tuple[float, int] | None = None
    origin: str = ""  # how the weights were made

    def to_json(self) -> str:
        """Serialize the metadata, with its format version."""
        return json.dumps({"format": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "ModelMetadata":
        """Parse the result of `to_json`. Raises ModelError if it is damaged or of a newer format."""
        try:
            fields = dict(json.loads(text))
            if (version := fields.pop("format")) == FORMAT_VERSION:
                return cls(**{key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()})  # type: ignore[arg-type]
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"the model's '{METADATA_KEY}' metadata is damaged: {error}") from error
        raise ModelError(
            f"the model file has format {version}, and this release reads format {FORMAT_VERSION}: upgrade"
        )
