"""Decodes video with PyAV: the frames of a file, and the packets of a topic. PyAV is imported only when used."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import cv2
import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from superpoint_ros.errors import ImageError, InputError
from superpoint_ros.images import Image, check_size, to_gray
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import find_video_codec
from superpoint_ros.messages.types import Message

if TYPE_CHECKING:
    from av import VideoCodecContext, VideoFrame

Item = TypeVar("Item")

FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
VIDEO_TYPES = (FFMPEG_PACKET, COMPRESSED_VIDEO)
# A bag from ROS 2 Humble stores no message definitions.
VIDEO_DEFINITIONS = {
    FFMPEG_PACKET: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
    "bool is_bigendian\nuint8[] data",
    COMPRESSED_VIDEO: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
}
# An Annex B start code, and the first byte of a NAL unit that holds a slice.
SLICE_PATTERNS = {
    "h264": re.compile(rb"\x00\x00\x01[\x01-\x05\x21-\x25\x41-\x45\x61-\x65]"),
    "hevc": re.compile(rb"\x00\x00\x01[\x00-\x3f]"),
}
START_CODES = (b"\0\0\1", b"\0\0\0\1")
MAX_PENDING_PACKETS = 32  # twice the reordering depth that H.264 and H.265 allow
ROTATIONS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


@cache
def get_video_typestore() -> Typestore:
    """Return the types of VIDEO_TYPES."""
    typestore = get_typestore(Stores.EMPTY)
    standard_types = cdr.get_cdr_typestore().fielddefs
    typestore.register({name: standard_types[name] for name in ("std_msgs/msg/Header", "builtin_interfaces/msg/Time")})
    for name, definition in VIDEO_DEFINITIONS.items():
        typestore.register(get_types_from_msg(definition, name))
    return typestore


def get_message_header(message: Message) -> cdr.Header:
    """Return the header of an image or video `message`. CompressedVideo has its fields at the top level."""
    if hasattr(message, "header"):
        return message.header
    return cdr.make_message("std_msgs/msg/Header", stamp=message.timestamp, frame_id=message.frame_id)


def get_message_codec(message: Message) -> str:
    """Return FFmpeg's decoder for a video `message`, or "" if it holds a still image."""
    if hasattr(message, "step"):
        return ""
    message_format = message.format if hasattr(message, "format") else message.encoding
    codec = find_video_codec(message_format)
    if not codec and message.__msgtype__ in VIDEO_TYPES:
        raise InputError(f"unknown video codec {message_format[:40]!r}: expected H.264, H.265, VP9 or AV1")
    return codec


def convert_video_frame(frame: "VideoFrame") -> Image:
    """Return the [H, W] gray pixels of `frame`, as uint16 if it has over 8 bits, rotated as a player shows them."""
    check_size(frame.width, frame.height)
    if frame.is_corrupt:
        raise ImageError("the video frame is damaged")
    pixel_format = frame.format
    if pixel_format.name in ("gray", "gray16le", "gray16be", "grayf32le"):
        gray: Image = frame.to_ndarray()
    elif pixel_format.name in ("gray9le", "gray10le", "gray12le", "gray14le"):  # scaling would change the counts
        plane = frame.planes[0]
        gray = np.frombuffer(plane, "<u2").reshape(frame.height, -1)[:, : frame.width].copy()
    elif pixel_format.components[0].bits > 8:
        gray = frame.to_ndarray(format="gray16le")
    else:
        gray = to_gray(frame.to_ndarray(format="bgr24"))
    rotation = ROTATIONS.get(frame.rotation % 360)
    return gray if rotation is None else cv2.rotate(gray, rotation)


def raise_error(error: Exception) -> Image:
    """Raise `error`: the `load` function of a frame that is known to be bad."""
    raise error


class _PendingPacket(NamedTuple):
    stamp: int
    packet_index: int


class VideoTopicDecoder(Generic[Item]):
    """Decodes the packets of one topic, and pairs each frame with the `item` of its message.

    Each result is an item and a function that returns its gray pixels, or raises ImageError if it has none.
    """

    def __init__(self, codec: str) -> None:
        import av

        context = av.CodecContext.create("libdav1d" if codec == "av1" else codec, "r")  # "av1" needs a GPU
        assert isinstance(context, av.VideoCodecContext)
        self._context: VideoCodecContext = context
        self._slice_pattern = SLICE_PATTERNS.get(codec)
        self._parameter_sets = b""
        self._pending: dict[_PendingPacket, Item] = {}
        self._packet_count = self._previous_stamp = 0
        self._has_reordered_stamps = False

    def decode_packet(self, data: bytes, stamp: int, item: Item) -> Iterator[tuple[Item, Callable[[], Image]]]:
        """Decode the `data` of the message with `stamp`, and yield the results that it completes."""
        import av

        if self._slice_pattern and data.startswith(START_CODES) and not self._slice_pattern.search(data):
            self._parameter_sets += data  # some encoders publish these in a message of their own
            return
        if len(self._pending) >= MAX_PENDING_PACKETS:
            yield from self._drop_packets_before(self._packet_count - MAX_PENDING_PACKETS // 2)
        self._pending[_PendingPacket(stamp, self._packet_count)] = item
        self._has_reordered_stamps |= stamp < self._previous_stamp
        self._packet_count, self._previous_stamp = self._packet_count + 1, stamp
        if data:  # an empty packet would end the stream
            packet, self._parameter_sets = av.Packet(self._parameter_sets + data), b""
            packet.pts = self._packet_count - 1
            try:
                frames = self._context.decode(packet)
            except av.FFmpegError:
                yield from self._drop_packets([_PendingPacket(stamp, self._packet_count - 1)])
            else:
                yield from self._assign_frames(frames)

    def flush(self) -> Iterator[tuple[Item, Callable[[], Image]]]:
        """Yield the results that the decoder still holds at the end of the topic."""
        import av

        try:
            frames = self._context.decode(None)
        except av.FFmpegError:
            frames = []
        yield from self._assign_frames(frames)
        yield from self._drop_packets_before(self._packet_count)

    def _assign_frames(self, frames: "list[VideoFrame]") -> Iterator[tuple[Item, Callable[[], Image]]]:
        """Give each frame its own packet's stamp or, if B-frames are stamped in packet order, the earliest stamp."""
        for frame in frames:
            has_own_stamp = self._has_reordered_stamps or not self._context.has_b_frames
            own_key = next((key for key in self._pending if key.packet_index == frame.pts), None)
            if has_own_stamp and own_key:
                earlier_keys = [key for key in self._pending if key.packet_index < own_key.packet_index]
                is_reordered = self._context.has_b_frames
                yield from self._drop_packets([key for key in earlier_keys if key < own_key or not is_reordered])
            elif frame.key_frame:
                yield from self._drop_packets_before(frame.pts or 0)
            if self._pending:
                key = own_key if has_own_stamp and own_key else min(self._pending)
                yield self._pending.pop(key), partial(convert_video_frame, frame)

    def _drop_packets_before(self, packet_index: int) -> Iterator[tuple[Item, Callable[[], Image]]]:
        return self._drop_packets([key for key in self._pending if key.packet_index < packet_index])

    def _drop_packets(self, keys: list[_PendingPacket]) -> Iterator[tuple[Item, Callable[[], Image]]]:
        for key in keys:
            error = ImageError("the video packet is damaged, or precedes the first keyframe")
            yield self._pending.pop(key), partial(raise_error, error)
