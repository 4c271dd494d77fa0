"""Writes a ROS 2 bag with the messages that the nodes would publish."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime

from superpoint_ros.core import Features
from superpoint_ros.errors import OutputError
from superpoint_ros.io.bags.compat import PAGE_SIZE, TransactionalWriter, parse_qos
from superpoint_ros.io.bags.reader import load_ros1_types
from superpoint_ros.io.bags.storage import Topic
from superpoint_ros.io.sources import Frame, PassthroughMessage
from superpoint_ros.io.writers.base import FrameResult, translate_database_errors
from superpoint_ros.messages import cdr
from superpoint_ros.messages.features_info import FeaturesInfo
from superpoint_ros.messages.point_clouds import make_features_cloud, make_points_cloud, make_tracks_cloud
from superpoint_ros.messages.types import Message

METADATA_FILE = "metadata.yaml"
INFO_SUFFIX = "/features_info"
UNLIMITED = QosTime(0, 0)
LATCHED_QOS = Qos(
    QosHistory.KEEP_LAST, 1, QosReliability.RELIABLE, QosDurability.TRANSIENT_LOCAL,
    UNLIMITED, UNLIMITED, QosLiveliness.AUTOMATIC, UNLIMITED, False,
)  # fmt: skip


def is_feature_bag(directory: Path) -> bool:
    """Tell whether `directory` holds one bag that BagWriter wrote, and nothing else.

    A recording of the nodes has the same topics, so the database must also have our writer's signature.
    """
    files = [path for path in directory.iterdir() if path.name != METADATA_FILE]
    if len(files) != 1 or not files[0].name.endswith("_0.db3") or not files[0].is_file():
        return False
    query = "SELECT page_size, ros_distro FROM pragma_page_size, schema, topics WHERE name LIKE '%' || ?"
    try:
        with closing(sqlite3.connect(f"{files[0].absolute().as_uri()}?immutable=1", uri=True)) as database:
            return database.execute(query, [INFO_SUFFIX]).fetchone() == (PAGE_SIZE, "rosbags")
    except sqlite3.DatabaseError:
        return False


class BagWriter:
    """A FeatureWriter for a bag directory.

    Args:
        path: The directory to create.
        image_topics: The input topic of each camera. With two, features go under `/left` and `/right`.
    """

    def __init__(self, path: Path, image_topics: list[str]) -> None:
        namespaces = ["/left", "/right"] if len(image_topics) == 2 else [""]
        self._cameras = list(zip(namespaces, image_topics, strict=True))
        self._connections: dict[str, Connection] = {}
        self._copied_topics: set[str] = set()
        self._latest_info: dict[str, FeaturesInfo] = {}
        with translate_database_errors():
            self._writer = TransactionalWriter(path)

    def write(self, result: FrameResult) -> None:
        """Append the frame's messages, in one transaction."""
        with translate_database_errors(), self._writer.roll_back_on_error():
            for name, message in self._iter_messages(result):
                topic = Topic(name, message.__msgtype__, 0, latched=name.endswith(INFO_SUFFIX))
                self._writer.write(
                    self._get_connection(topic, is_copy=False), result.frame.time, cdr.serialize(message)
                )
            for extra in result.messages:
                self._writer.write(self._get_connection(extra.topic, is_copy=False), extra.time, extra.data)
            self._writer.commit()

    def write_passthrough(self, message: PassthroughMessage) -> None:
        """Append a message of the input unchanged. It is committed with the next frame."""
        with translate_database_errors(), self._writer.roll_back_on_error():
            self._writer.write(self._get_connection(message.topic, is_copy=True), message.time, message.data)

    def close(self) -> None:
        """Write metadata.yaml."""
        with translate_database_errors():
            self._writer.close()

    def _iter_messages(self, result: FrameResult) -> Iterator[tuple[str, Message]]:
        yield from self._iter_feature_messages(*self._cameras[0], result.frame, result.features)
        if result.frame.right and result.right_features is not None:
            yield from self._iter_feature_messages(*self._cameras[1], result.frame.right, result.right_features)
        if result.tracks is not None:
            yield "/tracks", make_tracks_cloud(result.frame.header, result.tracks)
        if result.points is not None:
            yield "/points", make_points_cloud(result.frame.header, result.points)

    def _iter_feature_messages(
        self, namespace: str, image_topic: str, frame: Frame, features: Features
    ) -> Iterator[tuple[str, Message]]:
        info = FeaturesInfo.from_features(features, image_topic)
        if info != self._latest_info.get(namespace):
            self._latest_info[namespace] = info
            yield namespace + INFO_SUFFIX, info.to_message()
        yield f"{namespace}/features", make_features_cloud(frame.header, features)

    def _get_connection(self, topic: Topic, is_copy: bool) -> Connection:
        if topic.name not in self._connections:
            self._connections[topic.name] = self._add_connection(topic)
            if is_copy:
                self._copied_topics.add(topic.name)
        elif is_copy != (topic.name in self._copied_topics):
            raise OutputError(f"the input has its own {topic.name}, which cannot be copied beside the new one")
        return self._connections[topic.name]

    def _add_connection(self, topic: Topic) -> Connection:
        qos = [LATCHED_QOS] if topic.latched else parse_qos(topic.qos)
        typestore = cdr.get_cdr_typestore()
        is_known_type = topic.type in typestore.fielddefs
        if topic.encoding == "cdr" and (topic.definition or not is_known_type):
            return self._writer.add_unhashed_connection(topic.name, topic.type, topic.definition, qos)
        if not is_known_type:
            typestore = load_ros1_types(topic)
        return self._writer.add_connection(topic.name, topic.type, typestore=typestore, offered_qos_profiles=qos)
