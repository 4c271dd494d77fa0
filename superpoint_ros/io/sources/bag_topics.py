"""Finds a bag's image, depth, right-camera and calibration topics from their names and first messages."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from superpoint_ros.errors import ImageError, InputError
from superpoint_ros.geometry.calibration import Calibration
from superpoint_ros.geometry.camera import convert_camera_info
from superpoint_ros.io.bags.reader import Bag
from superpoint_ros.io.bags.storage import Topic
from superpoint_ros.messages.depth import DEPTH_ENCODINGS, decode_depth_message
from superpoint_ros.messages.images import CAMERA_INFO, IMAGE_TYPES
from superpoint_ros.messages.topic_names import get_camera_info_topic
from superpoint_ros.messages.types import Message
from superpoint_ros.messages.video import VIDEO_TYPES, get_message_header

FRAME_TYPES = (*IMAGE_TYPES, *VIDEO_TYPES)
TRANSPORT_SUFFIX = re.compile(r"/(compressed|compressedDepth|ffmpeg|foxglove|h26[45])$")
REALSENSE_IMAGE_SUFFIX = "/image/data"  # of a bag from the RealSense Viewer
MAX_PROBED_MESSAGES = 100
NON_DEPTH_MAP_WORDS = {"disparity", "confidence", "range", "distance"}  # neither an image nor depth along z
DEPTH_WORDS = {"depth", *NON_DEPTH_MAP_WORDS}
INTENSITY_WORDS = {"ir", "infra", "infrared", "thermal", "amplitude", "intensity"}
COLOR_WORDS = {"rgb", "color", "colour", "mono"}
MIN_HOLE_FRACTION = 0.005  # a depth camera's image has pixels without a measurement, and a thermal camera's has none
RIGHT_CAMERA_NAMES = {
    "left": "right",
    "Left": "Right",
    "infra1": "infra2",
    "Infrared_1": "Infrared_2",
    "fisheye1": "fisheye2",
    "Fisheye_1": "Fisheye_2",
    "cam0": "cam1",
    "cam_0": "cam_1",
    "cam00": "cam01",
    "cam02": "cam03",
    "camera0": "camera1",
    "camera_0": "camera_1",
    "image_0": "image_1",
    "image_2": "image_3",
    "image_00": "image_01",
    "image_02": "image_03",
}


def iter_right_camera_names(left_name: str) -> Iterator[str]:
    """Yield the names that a right camera's topic or directory has by convention, given the left one's."""
    for left_word, right_word in RIGHT_CAMERA_NAMES.items():
        matches = list(re.finditer(rf"(?<![A-Za-z]){left_word}(?![a-z\d])", left_name))
        if len(matches) > 1:  # as in /left/left_image
            yield re.sub(rf"(?<![A-Za-z]){left_word}(?![a-z\d])", right_word, left_name)
        for match in reversed(matches):
            yield left_name[: match.start()] + right_word + left_name[match.end() :]


class BagTopics:
    """Answers questions about the topics of `bag`, reading each topic's first messages at most once."""

    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self.read_first_message = cache(self._read_first_message)
        self.read_calibration = cache(self._read_calibration)
        self.is_depth = cache(self._is_depth)

    def list_topics(self, types: Sequence[str]) -> list[Topic]:
        """Return the readable topics of `types`, without the empty ones unless all are empty."""
        topics = [t for t in self._bag.topics.values() if t.type in types and t.encoding in ("cdr", "ros1")]
        return [topic for topic in topics if topic.count] or topics

    def find_topic(self, name: str, types: Sequence[str], description: str) -> Topic:
        """Return the topic `name`, which has one of `types`, or raise InputError listing what there is."""
        for topic in self._bag.topics.values():
            if topic.name.strip("/") == name.strip("/") and topic.type in types and topic.encoding in ("cdr", "ros1"):
                return topic
        raise self.make_error(f"no {description} topic {name}", types)

    def make_error(self, problem: str, types: Sequence[str]) -> InputError:
        """Return an error that says that the bag has `problem`, and lists its topics of `types`, or else all."""
        topics = self.list_topics(types) or self._bag.topics.values()
        listing = "".join(f"\n  {topic.name}  {topic.type}  {topic.count} messages" for topic in topics)
        subject = f"{self._bag.path}{'' if self._bag.is_complete else ', which is truncated or damaged,'}"
        return InputError(f"{subject} has {problem}. It has{':' + listing if topics else ' no topics at all.'}")

    def find_right_topic(self, left_name: str) -> str:
        """Return the image topic that is named like the right camera of `left_name`, or ""."""
        names = {topic.name for topic in self.list_topics(FRAME_TYPES)}
        return next((name for name in iter_right_camera_names(left_name) if name in names), "")

    def list_depth_topics(self) -> list[str]:
        """Return the topics that hold depth along the optical axis: those named so first, and raw before compressed."""
        topics = sorted(self.list_topics(IMAGE_TYPES), key=lambda t: ("depth" not in t.name, IMAGE_TYPES.index(t.type)))
        names = (t.name for t in topics if not NON_DEPTH_MAP_WORDS & set(re.findall("[a-z]+", t.name.lower())))
        return list(filter(self.is_depth, names))

    def get_frame_id(self, name: str) -> str:
        """Return the frame id of the first message of the topic `name`, or ""."""
        message = self.read_first_message(name)
        return get_message_header(message).frame_id if message else ""

    def find_camera_info_topic(self, image_name: str) -> str:
        """Return the CameraInfo topic of the image topic `image_name`, or its conventional name if there is none."""
        base_name = TRANSPORT_SUFFIX.sub("", image_name)
        candidates = [get_camera_info_topic(base_name), f"{base_name}/camera_info"]
        if image_name.endswith(REALSENSE_IMAGE_SUFFIX):
            candidates.append(image_name.removesuffix(REALSENSE_IMAGE_SUFFIX) + "/info/camera_info")
        names = [topic.name for topic in self.list_topics([CAMERA_INFO])]
        is_single_camera = len(names) == len(self.list_topics(FRAME_TYPES)) == 1
        if is_single_camera and self.get_frame_id(names[0]) == self.get_frame_id(image_name) != "":
            candidates += names
        return next((name for name in candidates if name in names), candidates[0])

    def _read_first_message(self, name: str) -> Message | None:
        return next(self._bag.iter_first_messages(name, MAX_PROBED_MESSAGES), None)

    def _read_calibration(self, image_name: str) -> Calibration | None:
        """Return the first calibration of `image_name` with a nonzero K, or else the last one probed."""
        name, calibration = self.find_camera_info_topic(image_name), None
        if name in (topic.name for topic in self.list_topics([CAMERA_INFO])):
            for info in self._bag.iter_first_messages(name, MAX_PROBED_MESSAGES):
                if (calibration := convert_camera_info(info)).is_calibrated:
                    break
        return calibration

    def _is_depth(self, name: str) -> bool:
        """Depth and thermal cameras share their encodings, so the name decides, and failing that, the holes."""
        message = self.read_first_message(name)
        encoding = str(getattr(message, "format", None) or getattr(message, "encoding", "")).lower()
        if "compresseddepth" in encoding:
            return True
        words = re.findall("[a-z]+", re.sub(r"_to_[a-z]+", "", name.lower()))  # rgb_to_depth is a color image
        hints = [word for word in words if word in INTENSITY_WORDS or word in DEPTH_WORDS or word.startswith("depth")]
        if hints and hints[-1] in INTENSITY_WORDS:
            return False
        if not encoding.startswith(DEPTH_ENCODINGS):  # a colorized depth map, or a PNG that does not state its depth
            return bool({"depth", "disparity"} & set(name.lower().split("/"))) and not COLOR_WORDS & set(words)
        if hints or encoding.startswith("mono16"):
            return bool(hints)
        try:
            return bool(np.isnan(decode_depth_message(message)).mean() >= MIN_HOLE_FRACTION)
        except ImageError:
            return False
