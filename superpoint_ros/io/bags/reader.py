"""Reads a ROS 1 or ROS 2 bag, which may be split or compressed, as a stream of ROS 2 messages."""

import tempfile
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path

import zstandard
from natsort import natsorted
from rosbags.interfaces import Nodetype
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from superpoint_ros.errors import InputError
from superpoint_ros.io.bags.storage import BagFile, McapFile, Ros1File, SqliteFile, Topic, merge_topic
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import IMAGE
from superpoint_ros.messages.types import Message
from superpoint_ros.messages.video import get_video_typestore
from superpoint_ros.text_files import read_yaml

FILE_CLASSES: dict[str, type[BagFile]] = {".bag": Ros1File, ".db3": SqliteFile, ".mcap": McapFile}
METADATA_FILE = "metadata.yaml"
COMPRESSED_SUFFIX = ".zstd"
UNFINISHED_SUFFIX = ".active"  # left by a ROS 1 recorder that was killed
ROS2_HEADER_TYPES = ("std_msgs/msg/Header", "builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")
REALSENSE_TRAILER_BYTES = 4  # librealsense appends a float32 to each Image, and omits it from the definition


def _get_storage_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(COMPRESSED_SUFFIX).removesuffix(UNFINISHED_SUFFIX)).suffix


def _is_bag_file(path: Path) -> bool:
    return _get_storage_suffix(path) in FILE_CLASSES and not path.name.startswith("._")


def find_bag_files(path: Path) -> list[Path]:
    """Return `path` if it is a bag file, or else the bag files in it, since its metadata may be stale or missing."""
    if not path.is_dir():
        return [path] if _is_bag_file(path) else []
    files = {file for file in path.iterdir() if _is_bag_file(file) and file.is_file()}
    return natsorted(files - {Path(f"{file}{COMPRESSED_SUFFIX}") for file in files}, key=lambda file: file.name)


@contextmanager
def _convert_storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the parsers and decompressors raise nearly every type for damaged data
        raise InputError(f"{path} is truncated, damaged or not a bag ({str(error) or type(error).__name__})") from error


class Bag:
    """The bag at `path`, a file or a directory. `is_complete` is false if it is known to be truncated or damaged."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.topics: dict[str, Topic] = {}
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="superpoint-")
        self._files: list[BagFile] = []
        self._errors = self._find_missing_files()
        for file in find_bag_files(path):
            try:
                with _convert_storage_errors(file):
                    uncompressed_file = self._decompress(file) if file.suffix == COMPRESSED_SUFFIX else file
                    self._files.append(FILE_CLASSES[_get_storage_suffix(file)](uncompressed_file))
            except InputError as error:
                self._errors.append(str(error))
            self._release_later_files()
        if not self._files:
            self.close()
            raise InputError("; ".join(self._errors) or f"{path} holds no .db3 or .mcap file")
        self.is_complete = not self._errors and all(file.is_complete for file in self._files)
        for bag_file in self._files:
            for topic in bag_file.topics.values():
                merge_topic(self.topics, topic)

    def close(self) -> None:
        """Close the files, and delete the decompressed copies."""
        for file in self._files:
            file.release()
        self._temporary_directory.cleanup()

    def iter_messages(self, names: Collection[str]) -> Generator[tuple[Topic, int, bytes], None, None]:
        """Yield the topic, time of receipt in nanoseconds, and CDR data of each message on the topics `names`.

        Raise InputError after the last readable message if a part of the bag is unreadable.
        """
        errors = list(self._errors)
        for file in self._files:
            try:
                with _convert_storage_errors(file.path):
                    for name, time, data in file.iter_messages(names) if file.topics.keys() & set(names) else ():
                        yield self.topics[name], time, _convert_to_cdr(file.topics[name], data)
            except InputError as error:
                errors.append(str(error))
            if file is not self._files[0]:
                file.release()
        if errors:
            raise InputError("; ".join(errors))

    def iter_first_messages(self, name: str, max_count: int) -> Iterator[Message]:
        """Yield the intact ones among the first `max_count` messages of the topic `name`, deserialized."""
        topic = self.topics[name]
        if self.is_complete:
            max_count = min(max_count, topic.count)  # or the search for another would scan the rest of the bag
        with suppress(InputError), closing(self.iter_messages([name])) as messages:  # reading the frames reports it
            for _, _, data in islice(messages, max_count):
                with suppress(InputError):
                    yield deserialize_message(topic, data)

    def _release_later_files(self) -> None:
        """Only the first file stays open, since the queries for calibration and formats all start there."""
        if len(self._files) > 1:
            self._files[-1].release()

    def _find_missing_files(self) -> list[str]:
        try:
            metadata = read_yaml(self.path / METADATA_FILE)
        except InputError:
            return []
        for key in ("rosbag2_bagfile_information", "relative_file_paths"):
            metadata = metadata.get(key) if isinstance(metadata, dict) else None
        listed_names = [Path(str(entry)).name for entry in metadata] if isinstance(metadata, list) else []
        present_names = {file.name.removesuffix(COMPRESSED_SUFFIX) for file in find_bag_files(self.path)}
        if len(present_names) >= len(listed_names):  # at most renamed
            return []
        missing_names = [name for name in listed_names if name.removesuffix(COMPRESSED_SUFFIX) not in present_names]
        return [f"{self.path} lacks {', '.join(missing_names)}, which its metadata lists"] if missing_names else []

    def _decompress(self, file: Path) -> Path:
        uncompressed_file = Path(self._temporary_directory.name, file.stem)
        with file.open("rb") as source, uncompressed_file.open("wb") as target:
            zstandard.ZstdDecompressor().copy_stream(source, target)
        return uncompressed_file


def deserialize_message(topic: Topic, data: bytes) -> Message:
    """Parse the CDR `data` that `Bag.iter_messages` yielded for `topic`, of a standard or a video type."""
    if topic.type in cdr.get_cdr_typestore().fielddefs:
        return cdr.deserialize(data, topic.type)
    return cdr.deserialize(
        data, topic.type, load_ros1_types(topic) if topic.encoding == "ros1" else get_video_typestore()
    )


def _convert_to_cdr(topic: Topic, data: bytes) -> bytes:
    if topic.encoding == "ros1":
        try:
            return bytes(load_ros1_types(topic).ros1_to_cdr(data, topic.type))
        except (SerdeError, AssertionError):
            if topic.type != IMAGE:
                raise
            return bytes(load_ros1_types(topic).ros1_to_cdr(memoryview(data)[:-REALSENSE_TRAILER_BYTES], topic.type))
    if data.startswith(zstandard.FRAME_HEADER):  # CDR starts with a zero byte
        return zstandard.ZstdDecompressor().decompressobj().decompress(data)
    return data


@cache
def load_ros1_types(topic: Topic) -> Typestore:
    """Return the types as the bag defines them for `topic`, but with ROS 2's header, which has no sequence number."""
    typestore, ros2_types = get_typestore(Stores.EMPTY), cdr.get_cdr_typestore().fielddefs
    header_types = {name: ros2_types[name] for name in ROS2_HEADER_TYPES}
    typestore.register(get_types_from_msg(topic.definition, topic.type) | header_types)
    return typestore


def is_convertible_to_ros2(topic: Topic) -> bool:
    """Return false for a foreign serialization, or a ROS 1 type that ROS 2 defines with other fields."""
    if topic.encoding != "ros1" or topic.type not in cdr.get_cdr_typestore().fielddefs:
        return topic.encoding in ("cdr", "ros1")
    root = Nodetype.NAME, topic.type
    return _get_field_layout(load_ros1_types(topic), root) == _get_field_layout(cdr.get_cdr_typestore(), root)


def _get_field_layout(typestore: Typestore, field: tuple[Nodetype, object]) -> object:
    """Return the nested primitive types of `field`, without the field names."""
    node_type, detail = field
    if not isinstance(detail, tuple):  # the name of a message type
        return [_get_field_layout(typestore, inner) for _, inner in typestore.fielddefs[str(detail)][1]]
    return detail[0] if node_type == Nodetype.BASE else (node_type, _get_field_layout(typestore, detail[0]), detail[1])
