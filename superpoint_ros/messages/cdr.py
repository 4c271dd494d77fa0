"""Serializes ROS 2 messages without ROS. The nodes and the bag writer share it, so their bytes are identical."""

from functools import cache
from typing import Protocol

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.errors import InputError
from superpoint_ros.messages.types import Message as Message


class Time(Protocol):
    """builtin_interfaces/Time, from rclpy or rosbags."""

    sec: int
    nanosec: int


class Header(Protocol):
    """std_msgs/Header, from rclpy or rosbags."""

    stamp: Time
    frame_id: str


@cache
def get_cdr_typestore() -> Typestore:
    """Return the standard message types, as ROS 2 Humble defines them."""
    return get_typestore(Stores.ROS2_HUMBLE)


def make_message(message_type: str, /, **fields: Message) -> Message:
    """Create a message of `message_type`, such as "std_msgs/msg/Header", from all of its `fields`."""
    return get_cdr_typestore().types[message_type](**fields)


def serialize(message: Message) -> bytes:
    """Return the CDR bytes of a `message` from `make_message` or `deserialize`."""
    return bytes(get_cdr_typestore().serialize_cdr(message, message.__msgtype__))


def deserialize(data: bytes, message_type: str, typestore: Typestore | None = None) -> Message:
    """Parse CDR `data` as a `message_type` of `typestore`, by default the standard one. Arrays are views of `data`."""
    try:
        return (typestore or get_cdr_typestore()).deserialize_cdr(memoryview(data), message_type)
    except (SerdeError, AssertionError) as error:
        raise InputError(f"a {message_type} message is damaged: {error}") from error


def make_header(stamp: int, frame_id: str) -> Header:
    """Create a header from `stamp`, in nanoseconds, and `frame_id`."""
    seconds, nanoseconds = divmod(stamp, NANOSECONDS)
    time = make_message("builtin_interfaces/msg/Time", sec=seconds, nanosec=nanoseconds)
    return make_message("std_msgs/msg/Header", stamp=time, frame_id=frame_id)


def get_stamp(header: Header) -> int:
    """Return the stamp of `header` in nanoseconds."""
    return int(header.stamp.sec * NANOSECONDS + header.stamp.nanosec)
