"""Reads a ROS 1 bag sequentially, for when the index at its end was never written or was cut off."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag1 import ReaderError

from superpoint_ros.io.bags.compat import Header, RecordType, decompressors, read_bytes, read_uint32

MAGIC = b"#ROSBAG V2.0\n"


def scan_messages(path: Path) -> Iterator[tuple[Header, Header, bytes]]:
    """Yield each complete message's connection header, record header and data, then raise ReaderError."""
    connections: dict[int, Header] = {}
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise ReaderError("it has no ROS 1 bag signature")
        for header, data in _iter_records(file, path.stat().st_size):
            if header.get_uint8("op") == RecordType.CONNECTION:
                fields = Header.read(io.BytesIO(len(data).to_bytes(4, "little") + data))
                connections[header.get_uint32("conn")] = Header(fields | header)
            elif header.get_uint8("op") == RecordType.MSGDATA:
                yield connections[header.get_uint32("conn")], header, data
    raise ReaderError("its index is missing")


def _iter_records(file: BinaryIO, size: int) -> Iterator[tuple[Header, bytes]]:
    while file.tell() < size:
        header, length = Header.read(file), read_uint32(file)
        if header.get_uint8("op") != RecordType.CHUNK:
            yield header, read_bytes(file, length)
        elif header.get_string("compression") != "none":  # the records of an uncompressed chunk follow inline
            chunk = decompressors[header.get_string("compression")](read_bytes(file, length))
            yield from _iter_records(io.BytesIO(chunk), len(chunk))
