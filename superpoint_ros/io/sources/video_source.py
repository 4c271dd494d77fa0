"""A video file, decoded by PyAV."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
from av.container import InputContainer

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.errors import InputError
from superpoint_ros.images import check_size
from superpoint_ros.io.sources.frame import DEFAULT_FRAME_ID, Frame, make_frame_name
from superpoint_ros.io.sources.source import Source, SourceOptions
from superpoint_ros.io.sources.video_damage import DamageDetector, open_container
from superpoint_ros.messages import cdr
from superpoint_ros.messages.image_codecs import check_not_heif
from superpoint_ros.messages.video import convert_video_frame

SIGNATURE_BYTES = 16


class VideoSource(Source):
    """The first video stream of a file. Stamps start at zero."""

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(path, options)
        with path.open("rb") as file:
            check_not_heif(file.read(SIGNATURE_BYTES))
        with open_container(path) as container:
            stream = container.streams.video[0]
            if stream.codec_context.width:
                check_size(stream.codec_context.width, stream.codec_context.height)
            frame_rate = float(stream.guessed_rate or stream.average_rate or options.fps)
            self._period = round(NANOSECONDS / frame_rate)
            self.frame_count = stream.frames or round((container.duration or 0) / av.time_base * frame_rate)

    def iter_frames(self) -> Iterator[Frame]:
        start_pts, stamp, frame_count = None, -self._period, 0
        with open_container(self.path) as container:
            stream = container.streams.video[0]
            # AVI stores no presentation times, so those of reordered frames are wrong; the period is used instead.
            has_valid_pts = not (container.format.name == "avi" and stream.codec_context.has_b_frames)
            time_base = stream.time_base if stream.time_base and has_valid_pts else Fraction(0)
            tick = Fraction(NANOSECONDS * time_base.numerator, time_base.denominator)
            detector = DamageDetector(self.path, container)
            for video_frame in _decode_frames(container, detector):
                detector.add_frame(video_frame)
                start_pts = video_frame.pts if start_pts is None else start_pts
                stated_stamp = round(((video_frame.pts or 0) - (start_pts or 0)) * tick)
                stamp = stated_stamp if stated_stamp > stamp else stamp + self._period
                header = cdr.make_header(stamp, DEFAULT_FRAME_ID)
                yield Frame(make_frame_name(frame_count), header, stamp, partial(convert_video_frame, video_frame))
                frame_count += 1
            if error := detector.find_error():
                raise InputError(f"{self.path} is truncated or damaged ({error}): {frame_count} frames could be read")


def _decode_frames(container: InputContainer, detector: DamageDetector) -> Iterator[av.VideoFrame]:
    """Yield every frame that decodes, and report the packets and errors to `detector`."""
    stream = container.streams.video[0]
    context = stream.codec_context
    context.thread_type = "AUTO"
    if context.name == "mjpeg":  # it would otherwise return a damaged frame without a flag
        context.options = {"err_detect": "explode"}

    def decode_packet(packet: "av.Packet[av.stream.Stream] | None") -> list[av.VideoFrame]:
        try:
            return context.decode(packet)
        except av.FFmpegError as error:
            detector.errors.append(str(error.strerror))
            return []

    try:
        for packet in container.demux():
            if packet.size:  # an empty packet would end the stream
                detector.add_packet(packet)
                if packet.stream_index == stream.index and not packet.is_corrupt:
                    yield from decode_packet(packet)
    except av.FFmpegError as error:
        detector.errors.append(str(error.strerror))
    yield from decode_packet(None)
