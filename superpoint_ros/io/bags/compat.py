"""Every use of a private API of rosbags, as of 0.11.

The writer below goes once rosbags' own can commit before it closes, accepts `?` and `#` in a path, and accepts a
message definition without a type hash. The ROS 1 record parsers go once rosbags reads a bag without an index.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from rosbags.interfaces import Connection, Qos
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.rosbag2.metadata import parse_qos
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer
from rosbags.typesys.msg import normalize_msgtype

__all__ = [
    "Header",
    "RecordType",
    "TransactionalWriter",
    "decompressors",
    "normalize_msgtype",
    "parse_qos",
    "read_bytes",
    "read_uint32",
]

BAG_VERSION = 8  # with sqlite3, what every distribution since Humble plays
PAGE_SIZE = 16384
UNKNOWN_HASH = "unknown"  # rosbags requires a hash; closing leaves it empty, as rosbag2 does


class _Storage(Sqlite3Writer):
    def __init__(self, path: Path, _compression: object) -> None:
        name = path.name.encode(errors="replace").decode()  # metadata.yaml holds it, as UTF-8
        self.path = path / f"{name}_0.db3"
        self.conn = sqlite3.connect(self.path)
        self.conn.executescript(f"PRAGMA synchronous = OFF; PRAGMA page_size = {PAGE_SIZE}; {self.SQLITE_SCHEMA}")
        self.cursor = self.conn.cursor()


class TransactionalWriter(Writer):
    """A ROS 2 bag writer whose committed messages survive a failed write, or the end of the process."""

    STORAGE_PLUGINS: ClassVar = {StoragePlugin.SQLITE3: _Storage}  # type: ignore[misc]

    def __init__(self, path: Path) -> None:
        super().__init__(path, version=BAG_VERSION)  # type: ignore[arg-type]
        self.open()
        assert isinstance(self.storage, _Storage)
        self._database = self.storage.conn
        self._committed_counts: dict[int, int] = {}

    def add_unhashed_connection(self, topic: str, type_name: str, definition: str, qos: Sequence[Qos]) -> Connection:
        """Add a topic whose type is known only by its `definition`, which may be empty."""
        return self.add_connection(topic, type_name, msgdef=definition, rihs01=UNKNOWN_HASH, offered_qos_profiles=qos)

    def commit(self) -> None:
        """Make all messages so far part of the file."""
        self._database.commit()
        self._committed_counts = dict(self.counts)

    @contextmanager
    def roll_back_on_error(self) -> Iterator[None]:
        """If the database raises an error, return to the last commit, in the message counts too."""
        try:
            yield
        except sqlite3.Error:
            self._database.rollback()
            self.counts = {number: self._committed_counts.get(number, 0) for number in self.counts}
            raise

    def close(self) -> None:
        """Commit, and write metadata.yaml."""
        for table in ("topics", "message_definitions"):
            statement = f"UPDATE {table} SET type_description_hash = '' WHERE type_description_hash = ?"
            self._database.execute(statement, [UNKNOWN_HASH])
        self.connections = [
            item._replace(digest="") if item.digest == UNKNOWN_HASH else item for item in self.connections
        ]
        super().close()
