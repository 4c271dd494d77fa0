"""One file of a bag: ROS 1, sqlite3 or MCAP. Each class lists its topics and reads the messages of some."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from mcap.reader import NonSeekingReader, SeekingReader
from mcap.records import Channel, Schema
from rosbags import rosbag1
from rosbags.interfaces import ConnectionExtRosbag1

from superpoint_ros.io.bags import ros1_recovery
from superpoint_ros.io.bags.compat import Header, normalize_msgtype

StoredMessage = tuple[str, int, bytes]  # topic name, time of receipt in nanoseconds, serialized data


@dataclass(frozen=True)
class Topic:
    """A topic of a bag, with the number of its messages."""

    name: str
    type: str
    count: int
    encoding: str = "cdr"
    definition: str = ""
    qos: str = ""  # as rosbag2 writes it
    latched: bool = False


def merge_topic(topics: dict[str, Topic], topic: Topic) -> None:
    """Add `topic` to `topics`, or add its count to the entry of the same name."""
    existing = topics.get(topic.name)
    topics[topic.name] = replace(existing, count=existing.count + topic.count) if existing else topic


class BagFile(ABC):
    """`is_complete` is false if opening the file at `path` showed that it is truncated."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.topics: dict[str, Topic] = {}
        self.is_complete = True

    @abstractmethod
    def iter_messages(self, names: Collection[str]) -> Iterator[StoredMessage]:
        """Yield the messages of the topics `names` in time order. Damage raises the storage library's error."""

    def release(self) -> None:  # noqa: B027  (most formats cache nothing)
        """Free what is cached between calls of `iter_messages`."""

    def _scan_topics(self, message_topics: Iterator[Topic]) -> None:
        """List the topics of a file without an index from the topic of each message."""
        try:
            for topic in message_topics:
                merge_topic(self.topics, topic)
        except Exception:  # iter_messages reports it, after the intact messages
            if not self.topics:
                raise
            self.is_complete = False


class Ros1File(BagFile):
    """A .bag file. Its index, which is slow to parse, is cached until `release`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._reader: rosbag1.Reader | None = None
        try:
            connections = self._open_reader().connections
        except rosbag1.ReaderError:
            self._scan_topics(_make_ros1_topic(connection) for connection, _, _ in ros1_recovery.scan_messages(path))
            return
        for connection in connections:
            latched = isinstance(connection.ext, ConnectionExtRosbag1) and bool(connection.ext.latching)
            name, definition = connection.topic, connection.msgdef.data
            merge_topic(
                self.topics, Topic(name, connection.msgtype, connection.msgcount, "ros1", definition, "", latched)
            )

    def iter_messages(self, names: Collection[str]) -> Iterator[StoredMessage]:
        if not self.is_complete:
            for connection_header, header, data in ros1_recovery.scan_messages(self.path):
                if (name := connection_header.get_string("topic")) in names:
                    yield name, header.get_time("time"), data
            return
        reader = self._open_reader()
        for connection, time, data in reader.messages([c for c in reader.connections if c.topic in names]):
            yield connection.topic, time, data

    def release(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None

    def _open_reader(self) -> rosbag1.Reader:
        if self._reader is None:
            reader = rosbag1.Reader(self.path)
            reader.open()
            self._reader = reader
        return self._reader


def _make_ros1_topic(connection: Header) -> Topic:
    name, message_type, definition = map(connection.get_string, ("topic", "type", "message_definition"))
    latched = connection.get("latching") == b"1"
    return Topic(name, normalize_msgtype(message_type), 1, "ros1", definition, latched=latched)


class SqliteFile(BagFile):
    """A .db3 file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with closing(self._connect()) as database:
            try:
                counts = dict(database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id").fetchall())
            except sqlite3.DatabaseError:
                counts, self.is_complete = {}, False
            definitions = {}
            if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'message_definitions'").fetchone():
                query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
                definitions = dict(database.execute(query).fetchall())
            database.row_factory = sqlite3.Row
            rows = [dict(row) for row in database.execute("SELECT * FROM topics")]
        self._topic_names = {row["id"]: row["name"] for row in rows}
        for row in rows:
            details = row["serialization_format"], definitions.get(row["type"], ""), row.get("offered_qos_profiles", "")
            merge_topic(self.topics, Topic(row["name"], row["type"], counts.get(row["id"], 0), *details))

    def iter_messages(self, names: Collection[str]) -> Iterator[StoredMessage]:
        ids = [topic_id for topic_id, name in self._topic_names.items() if name in names]
        query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(ids))})"
        order = "timestamp" if self.is_complete else "id"  # a truncated file has lost its time index
        with closing(self._connect()) as database:
            for topic_id, time, data in database.execute(f"{query} ORDER BY {order}", ids):
                yield self._topic_names[topic_id], time, data

    def _connect(self) -> sqlite3.Connection:
        # A killed recorder leaves its newest messages in the write-ahead log, which `immutable` ignores.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        database = sqlite3.connect(f"{self.path.resolve().as_uri()}?{mode}", uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema = ON")  # opens a file that is shorter than its header says
        return database


class McapFile(BagFile):
    """An .mcap file, with ROS 1 or ROS 2 messages."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with path.open("rb") as file:
            try:
                summary = SeekingReader(file).get_summary()
            except Exception:  # a truncated file's footer is arbitrary bytes, which can raise any error
                summary = None
            self._is_indexed = bool(summary and summary.statistics and summary.chunk_indexes)
            if summary and summary.statistics and self._is_indexed:
                for channel_id, channel in summary.channels.items():
                    count = summary.statistics.channel_message_counts.get(channel_id, 0)
                    merge_topic(self.topics, _make_mcap_topic(summary.schemas.get(channel.schema_id), channel, count))
                return
            file.seek(0)
            records = NonSeekingReader(file).iter_messages(log_time_order=False)
            self._scan_topics(_make_mcap_topic(schema, channel, 1) for schema, channel, _ in records)

    def iter_messages(self, names: Collection[str]) -> Iterator[StoredMessage]:
        with self.path.open("rb") as file:
            reader = (SeekingReader if self._is_indexed else NonSeekingReader)(file, validate_crcs=True)
            for _, channel, message in reader.iter_messages(list(names), log_time_order=self._is_indexed):
                yield channel.topic, message.log_time, message.data


def _make_mcap_topic(schema: Schema | None, channel: Channel, count: int) -> Topic:
    name, definition = (normalize_msgtype(schema.name), schema.data.decode(errors="replace")) if schema else ("", "")
    qos = channel.metadata.get("offered_qos_profiles", "")
    return Topic(channel.topic, name, count, channel.message_encoding, definition, qos)
