"""One image topic of a bag, with its calibration, its right camera or depth, and its poses."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import count
from pathlib import Path

from superpoint_ros.datatypes import Matrix
from superpoint_ros.errors import ImageError, InputError
from superpoint_ros.geometry.calibration import Calibration
from superpoint_ros.geometry.camera import Camera, check_depth_registration
from superpoint_ros.geometry.pose import invert_pose
from superpoint_ros.geometry.trajectory import Trajectory
from superpoint_ros.geometry.transform_tree import TF_MESSAGE, TransformTree, convert_pose_message
from superpoint_ros.images import Image, Size
from superpoint_ros.io.bags.reader import (
    METADATA_FILE,
    Bag,
    deserialize_message,
    find_bag_files,
    is_convertible_to_ros2,
)
from superpoint_ros.io.bags.storage import Topic
from superpoint_ros.io.sources.bag_topics import FRAME_TYPES, MAX_PROBED_MESSAGES, REALSENSE_IMAGE_SUFFIX, BagTopics
from superpoint_ros.io.sources.frame import DEFAULT_FRAME_ID, Frame, PassthroughMessage, make_frame_name
from superpoint_ros.io.sources.pairing import PRIMARY, SECONDARY, StreamItem, pair_frames
from superpoint_ros.io.sources.source import Source, SourceOptions
from superpoint_ros.messages import cdr
from superpoint_ros.messages.depth import TOPIC_DEPTH_SCALE, decode_depth_message
from superpoint_ros.messages.images import IMAGE_TYPES, decode_message
from superpoint_ros.messages.types import Message
from superpoint_ros.messages.video import VideoTopicDecoder, get_message_codec, get_message_header, raise_error

POSE_TYPES = (
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
    "nav_msgs/msg/Odometry",
)
logger = logging.getLogger(__name__)


class _FrameDecoder:
    """Turns the messages of one topic into frames. Video is decoded at once, and a still image on demand."""

    def __init__(self, decode: Callable[[Message], Image]) -> None:
        self._decode = decode
        self._indices = count()
        self._video_decoder: VideoTopicDecoder[tuple[cdr.Header, int]] | None = None

    def add_message(self, topic: Topic, time: int, data: bytes) -> Iterator[Frame]:
        try:
            message = deserialize_message(topic, data)
            codec = get_message_codec(message)
        except InputError as error:
            yield self._make_frame((cdr.make_header(time, DEFAULT_FRAME_ID), time), partial(raise_error, error))
            return
        header = get_message_header(message)
        if not codec:
            yield self._make_frame((header, time), partial(self._decode, message))
            return
        self._video_decoder = self._video_decoder or VideoTopicDecoder(codec)
        for result in self._video_decoder.decode_packet(bytes(message.data), cdr.get_stamp(header), (header, time)):
            yield self._make_frame(*result)

    def flush(self) -> Iterator[Frame]:
        for result in self._video_decoder.flush() if self._video_decoder else ():
            yield self._make_frame(*result)

    def _make_frame(self, header_and_time: tuple[cdr.Header, int], load: Callable[[], Image]) -> Frame:
        return Frame(make_frame_name(next(self._indices)), *header_and_time, load)


class BagSource(Source):
    """A ROS 1 or ROS 2 bag."""

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(path, options)
        self._bag = Bag(path)
        self._topics = BagTopics(self._bag)
        try:
            image_topic = self._select_image_topic()
            self.topic = self._camera_name = image_topic.name
            self.frame_count = image_topic.count
            self.right_topic = self._topics.find_right_topic(self.topic)
            if options.right_topic:
                self.right_topic = self._topics.find_topic(options.right_topic, FRAME_TYPES, "image").name
            self.depth_topic = self._find_registered_depth_topic(self.topic)
            self.depth_scale = options.depth_scale or self._read_default_depth_scale()
        except BaseException:
            self.close()
            raise

    def iter_frames(self) -> Iterator[Frame]:
        return (item for item in self._iter_paired_items(()) if isinstance(item, Frame))

    def iter_messages(self) -> Iterator[Frame | PassthroughMessage]:
        names = {name for name, topic in self._bag.topics.items() if is_convertible_to_ros2(topic)}
        for name in sorted(self._bag.topics.keys() - names):
            logger.warning("%s is not copied: ROS 2 defines its type differently", name)
        return self._iter_paired_items(names)

    def read_poses(self, topic: str) -> Trajectory:
        pose_topic, entries = self._topics.find_topic(topic, POSE_TYPES, "pose"), []
        for _, _, data in self._bag.iter_messages([pose_topic.name]):
            message = deserialize_message(pose_topic, data)
            if hasattr(message, "transform"):
                pose = convert_pose_message(message.transform.translation, message.transform.rotation)
            else:
                pose_message = getattr(message.pose, "pose", message.pose)
                pose = convert_pose_message(pose_message.position, pose_message.orientation)
            if pose is not None:
                entries.append((cdr.get_stamp(message.header), pose))
        return Trajectory.from_entries(entries)

    def close(self) -> None:
        self._bag.close()

    def _list_input_files(self) -> list[Path]:
        files = find_bag_files(self.path)
        side_files = [*(Path(f"{file}-wal") for file in files), files[0].with_name(METADATA_FILE)]
        return [*files, *filter(Path.is_file, side_files)]

    def _iter_paired_items(self, passthrough_names: Collection[str]) -> Iterator[Frame | PassthroughMessage]:
        return pair_frames(self._iter_stream_items(passthrough_names), self.sensors, self.options)

    def _iter_stream_items(self, passthrough_names: Collection[str]) -> Iterator[StreamItem]:
        streams = {self.topic: (PRIMARY, _FrameDecoder(decode_message))}
        if self.sensors == "stereo":
            streams[self.right_topic] = SECONDARY, _FrameDecoder(decode_message)
        elif self.sensors == "depth":
            streams[self.depth_topic] = (
                SECONDARY,
                _FrameDecoder(partial(decode_depth_message, depth_scale=self.depth_scale)),
            )
        bag_error = None
        try:
            for topic, time, data in self._bag.iter_messages({*streams, *passthrough_names}):
                if topic.name in passthrough_names:
                    yield PassthroughMessage(topic, time, data)
                if topic.name in streams:
                    stream, decoder = streams[topic.name]
                    yield from ((stream, frame) for frame in decoder.add_message(topic, time, data))
        except InputError as error:
            bag_error = error
        for stream, decoder in streams.values():
            yield from ((stream, frame) for frame in decoder.flush())
        if bag_error:
            raise bag_error

    def _select_image_topic(self) -> Topic:
        """Return the requested topic, or the only one that is not depth and has the partner that the options need."""
        options, topics = self.options, self._topics
        if options.topic:
            return topics.find_topic(options.topic, FRAME_TYPES, "image")
        all_topics = topics.list_topics(FRAME_TYPES)
        partner_names = options.right_topic.strip("/"), options.depth_topic.strip("/")
        candidates = [t for t in all_topics if t.name.strip("/") not in partner_names and not topics.is_depth(t.name)]
        if len(candidates) > 1 and options.sensors != "mono":
            candidates = [topic for topic in candidates if self._has_partner(topic.name)] or candidates
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise topics.make_error("several image topics: choose one with --topic", FRAME_TYPES)
        hint = ", only a depth map; to use that as the image, name it with --topic" if all_topics else ""
        raise topics.make_error(f"no image topic{hint}", FRAME_TYPES)

    def _has_partner(self, name: str) -> bool:
        return bool(
            (self.options.sensors != "depth" and self._topics.find_right_topic(name))
            or (self.options.sensors != "stereo" and self._find_registered_depth_topic(name))
        )

    def _list_depth_topics(self, image_name: str) -> list[str]:
        if self.options.depth_topic:
            return [self._topics.find_topic(self.options.depth_topic, IMAGE_TYPES, "depth").name]
        return [name for name in self._topics.list_depth_topics() if name != image_name]

    def _find_registered_depth_topic(self, image_name: str) -> str:
        names = self._list_depth_topics(image_name)
        return next((name for name in names if not self._find_registration_error(image_name, name)), "")

    def _find_registration_error(self, image_name: str, depth_name: str) -> str:
        """Compare the first messages and the calibrations of both topics, and return "" if they agree."""
        names = image_name, depth_name
        depth_message = self._topics.read_first_message(depth_name)
        if depth_message is None:
            return f"{depth_name} has no readable message"
        try:
            depth_height, depth_width = decode_depth_message(depth_message).shape
            image_size = self._probe_image_size(image_name) or (depth_width, depth_height)
            image_camera, depth_camera = (self._make_intrinsics(name, image_name) for name in names)
            image_frame_id, depth_frame_id = map(self._topics.get_frame_id, names)
            check_depth_registration(
                image_camera, depth_camera, image_frame_id, depth_frame_id, image_size, (depth_width, depth_height)
            )
        except (ImageError, InputError) as error:
            return f"{depth_name}: {error}"
        return ""

    def _probe_image_size(self, name: str) -> Size | None:
        """Return None for video or a damaged first frame. The size of each frame is checked when it is loaded."""
        message = self._topics.read_first_message(name)
        if message is None or get_message_codec(message):
            return None
        try:
            height, width = decode_message(message).shape
        except ImageError:
            return None
        return width, height

    def _make_intrinsics(self, name: str, image_name: str) -> Camera | None:
        """Return the pinhole part of the bag's calibration of `name`, raw or rectified as `image_name` is."""
        calibration = self._topics.read_calibration(name)
        if not (calibration and calibration.is_calibrated):
            return None
        rectified = self._is_rectified(image_name, calibration)
        return Camera.from_calibration(calibration, True) if rectified else Camera(calibration.matrix)

    def _check_depth(self) -> None:
        if not self.depth_topic:
            errors = [self._find_registration_error(self.topic, name) for name in self._list_depth_topics(self.topic)]
            raise InputError("; ".join(errors) or f"{self.path} has no depth topic: name one with --depth-topic")

    def _read_default_depth_scale(self) -> float:
        """The RealSense Viewer records its meters per count, which differ between camera models."""
        if self.depth_topic.endswith(REALSENSE_IMAGE_SUFFIX):
            for topic in self._topics.list_topics(["std_msgs/msg/Float32"]):
                is_depth_unit = re.search(r"/option/Depth[ _]Units/value$", topic.name)
                if is_depth_unit and (message := self._topics.read_first_message(topic.name)) and message.data > 0:
                    return round(1 / float(message.data), 2)
        return TOPIC_DEPTH_SCALE

    def _read_calibration(self, name: str) -> Calibration | None:
        return self._topics.read_calibration(name)

    def _describe_calibration_location(self, name: str) -> str:
        return f" on {self._topics.find_camera_info_topic(name)}"

    def _describe_expected_right_camera(self) -> str:
        return f" that is named like {self.topic}: name its topic with --right-topic"

    def _find_right_from_left(self) -> Matrix | None:
        if self.topic.endswith(REALSENSE_IMAGE_SUFFIX):
            left_pose, right_pose = map(self._read_realsense_pose, (self.topic, self.right_topic))
            return None if left_pose is None or right_pose is None else invert_pose(right_pose) @ left_pose
        tree = TransformTree()
        for topic in self._topics.list_topics([TF_MESSAGE]):
            if topic.name.endswith("tf_static"):
                for message in self._bag.iter_first_messages(topic.name, MAX_PROBED_MESSAGES):
                    tree.add_message(message)
        left_frame, right_frame = map(self._topics.get_frame_id, (self.topic, self.right_topic))
        return tree.lookup_transform(right_frame, left_frame) if left_frame != right_frame else None

    def _read_realsense_pose(self, name: str) -> Matrix | None:
        """Return the pose of the stream `name` in the device's reference stream."""
        prefix = name.removesuffix(REALSENSE_IMAGE_SUFFIX) + "/tf/"
        for topic in self._topics.list_topics(["geometry_msgs/msg/Transform"]):
            if topic.name.startswith(prefix) and (message := self._topics.read_first_message(topic.name)):
                return convert_pose_message(message.translation, message.rotation)
        return None
