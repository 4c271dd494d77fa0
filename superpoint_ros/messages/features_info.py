"""The latched JSON message that describes `features`, as `camera_info` describes `image`."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from superpoint_ros.core import Features
from superpoint_ros.errors import InputError
from superpoint_ros.messages import cdr
from superpoint_ros.messages.steerers import decode_steerers, encode_steerers
from superpoint_ros.messages.types import Message

STRING = "std_msgs/msg/String"
FORMAT_VERSION = 1  # readers ignore unknown keys, so an optional key needs no new version
MAX_IMAGE_SIDE = 2**31 - 1


@dataclass(frozen=True)
class FeaturesInfo:
    """The attributes of `Features` that its PointCloud2 cannot hold, and the resolved name of the image topic.

    `steerers` depend only on the descriptor space, so equality ignores them. `first_published_ns` is set only in the
    repetition of an unacknowledged message: the publisher's system time when it sent the original.
    """

    descriptor_space: str
    width: int
    height: int
    image_topic: str = ""
    pixel_scale: float = 1.0
    steerers: NDArray[np.float32] | None = field(default=None, compare=False, repr=False)
    first_published_ns: int | None = field(default=None, compare=False)

    @classmethod
    def from_features(cls, features: Features, image_topic: str) -> "FeaturesInfo":
        """Describe the result of an Extractor."""
        assert features.image_size is not None
        width, height = features.image_size
        return cls(features.descriptor_space, width, height, image_topic, features.pixel_scale, features.steerers)

    @classmethod
    def from_message(cls, message: Message) -> "FeaturesInfo":
        """Parse a std_msgs/String. Raise InputError if it is malformed, or of another format."""
        try:
            values = json.loads(message.data)
        except (ValueError, RecursionError) as error:
            raise InputError(f"features_info is not JSON: {error}") from error
        if not isinstance(values, dict):
            raise InputError(f"features_info must be a JSON object, not {type(values).__name__}")
        if values.get("format") != FORMAT_VERSION:
            raise InputError(
                f"features_info has format {values.get('format')!r:.40}, and this release reads {FORMAT_VERSION}"
            )
        return cls(
            _read_string(values, "descriptor_space"),
            int(_read_positive_number(values, "width")),
            int(_read_positive_number(values, "height")),
            _read_string(values, "image_topic", ""),
            _read_positive_number(values, "pixel_scale", 1.0),
            _read_steerers(_read_string(values, "steerers", "")),
            time_ns if isinstance(time_ns := values.get("first_published_ns"), int) else None,
        )

    def to_message(self) -> Message:
        """Return a std_msgs/String."""
        values = {
            "format": FORMAT_VERSION,
            "descriptor_space": self.descriptor_space,
            "width": self.width,
            "height": self.height,
            "image_topic": self.image_topic,
            "pixel_scale": self.pixel_scale,
        }
        if self.first_published_ns is not None:
            values["first_published_ns"] = self.first_published_ns
        if self.steerers is not None:
            values["steerers"] = encode_steerers(self.steerers)
        return cdr.make_message(STRING, data=json.dumps(values))

    def apply_to(self, features: Features) -> Features:
        """Return `features`, as read from a cloud, with the attributes that the Extractor gave them."""
        descriptor_size = features.descriptors.shape[1]
        if self.steerers is not None and self.steerers.shape[-1] != descriptor_size:
            raise InputError(
                f"features_info has steerers for {self.steerers.shape[-1]} dimensions, "
                f"and the descriptors have {descriptor_size}"
            )
        return replace(
            features,
            descriptor_space=self.descriptor_space,
            image_size=(self.width, self.height),
            pixel_scale=self.pixel_scale,
            steerers=self.steerers,
        )


def _read_string(values: dict[str, object], key: str, default: str | None = None) -> str:
    value = values.get(key, default)
    if not isinstance(value, str):
        raise InputError(f"features_info: {key} must be a string, not {value!r:.40}")
    return value.encode(errors="replace").decode()  # a lone surrogate cannot be logged or published


def _read_positive_number(values: dict[str, object], key: str, default: float | None = None) -> float:
    value = values.get(key, default)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value <= MAX_IMAGE_SIDE:
        raise InputError(f"features_info: {key} must be a number of at least 1, not {values.get(key)!r:.40}")
    return float(value)


@lru_cache(maxsize=1)  # a change of image size sends the same steerers again
def _read_steerers(text: str) -> NDArray[np.float32] | None:
    return decode_steerers(text) if text else None
