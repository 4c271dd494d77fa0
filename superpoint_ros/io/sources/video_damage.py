"""Detects frames that a video file has lost. FFmpeg skips damage, and each container shows it in another way."""

from contextlib import suppress
from pathlib import Path

import av
import av.logging
import numpy as np
from av.container import InputContainer

from superpoint_ros.errors import InputError

TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg renders text files as video
ONE_FRAME_PER_PACKET_CODECS = ("h264", "hevc")  # others have packets for hidden or repeated frames
MIN_DURATION_FRACTION = 0.97  # a header's duration can be an estimate
TRANSPORT_STREAM_PACKETS = ((188, 0), (192, 4), (204, 0))  # size, and offset of the sync byte
TRANSPORT_STREAM_SYNC_BYTE = 0x47


def open_container(path: Path) -> InputContainer:
    """Open the video file `path`, or raise InputError if it has no decodable video stream."""
    try:
        container = av.open(f"file:{path.resolve()}", "r")  # or a colon in the name would start a URL
    except (av.FFmpegError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"{path} is not a bag, an image or a readable video: {cause}") from error
    streams = container.streams.video
    if not streams or streams[0].codec_context is None or container.format.name in TEXT_FORMATS:
        container.close()
        raise InputError(f"{path} is not a bag, an image or a video: it has no decodable video stream")
    return container


class DamageDetector:
    """Observes the packets and frames of the first video stream of `container`, the file `path`.

    Attributes:
        errors: The signs of damage so far.
    """

    def __init__(self, path: Path, container: InputContainer) -> None:
        self._path, self._container, self._stream = path, container, container.streams.video[0]
        self.errors: list[str] = []
        self._packet_count = self._expected_frame_count = self._frame_count = 0
        self._last_dts = self._dts_step = 0
        self._end_seconds = 0.0
        self._is_interlaced = False

    def add_packet(self, packet: "av.Packet[av.stream.Stream]") -> None:
        """Record a `packet` of any stream."""
        if packet.pts is not None and packet.time_base is not None:
            self._end_seconds = max(self._end_seconds, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream_index == self._stream.index:
            self._packet_count += 1
            self._expected_frame_count += not packet.is_discard
            self._dts_step, self._last_dts = (packet.dts or 0) - self._last_dts, packet.dts or 0
            if packet.is_corrupt:
                self.errors.append("a packet is incomplete")

    def add_frame(self, frame: av.VideoFrame) -> None:
        """Record a decoded `frame`."""
        self._frame_count += 1
        self._is_interlaced |= frame.interlaced_frame  # its two fields may be separate packets

    def find_error(self) -> str:
        """Return the first sign of damage, or "", once the stream has been read to its end."""
        if self.errors:
            return self.errors[0]
        missing_count = self._expected_frame_count - self._frame_count
        is_countable = self._stream.codec_context.name in ONE_FRAME_PER_PACKET_CODECS and not self._is_interlaced
        if not self._frame_count or (missing_count > 0 and is_countable):
            return f"{missing_count} packets gave no frame"
        if self._packet_count == self._stream.frames:
            return ""
        return self._compare_with_header() or self._find_demuxer_error()

    def _compare_with_header(self) -> str:
        format_name, stream = self._container.format.name, self._stream
        if format_name == "avi":  # its count includes placeholders for dropped frames, and so do its timestamps
            is_short = self._last_dts + max(self._dts_step, 1) < stream.frames
            return f"its header counts {stream.frames} frames" * is_short
        if format_name == "mpegts":  # it has no header, but a fixed packet size
            return "" if self._has_intact_sync_bytes() else "its transport packets are misaligned"
        if "mp4" in format_name and self._packet_count < stream.frames:
            seconds = (stream.duration or 0) * float(stream.time_base or 0)
            if round(seconds * float(stream.average_rate or 0)) >= stream.frames:  # no edit list has cut any
                return f"its header counts {stream.frames} frames"
        duration = (self._container.duration or 0) / av.time_base
        last_interval = self._dts_step * float(stream.time_base or 0)
        is_short = 0 < self._end_seconds < MIN_DURATION_FRACTION * duration - 2 * last_interval
        return f"it ends at {self._end_seconds:.2f} s of {duration:.2f} s" * is_short

    def _has_intact_sync_bytes(self) -> bool:
        data = np.memmap(self._path, np.uint8, "r")
        return any(
            len(data) % size == 0 and (data[offset::size] == TRANSPORT_STREAM_SYNC_BYTE).all()
            for size, offset in TRANSPORT_STREAM_PACKETS
        )

    def _find_demuxer_error(self) -> str:
        """Demultiplex the file again with logging on, since a demuxer that skips damage reports it only there.

        PyAV's log callback can deadlock with decoder threads, so it is never enabled while they run.
        """
        format_name = self._container.format.name
        level, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture() as records, open_container(self._path) as container:
                if "mp4" in format_name:  # its header parser logs harmless errors
                    records.clear()
                with suppress(av.FFmpegError):
                    for _ in container.demux(video=0):
                        pass
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skips_repeats)
        return next((message.strip() for _, name, message in records if name == format_name), "")
