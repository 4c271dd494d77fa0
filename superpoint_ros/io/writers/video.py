"""Writes drawings as a video, through PyAV, which unlike OpenCV reports a failed write."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av

from superpoint_ros.errors import OutputError
from superpoint_ros.images import BgrImage

CODECS = {".mp4": ("mpeg4", "yuv420p"), ".avi": ("mjpeg", "yuvj420p")}  # in every build of FFmpeg
QUANTIZER = "3"  # constant, and fine enough to keep lines one pixel wide
MAX_TIME_BASE = 2**16 - 1  # of MPEG-4


class VideoWriter:
    """Encodes images to `path` at `fps` frames per second, all at the size of the first."""

    def __init__(self, path: Path, fps: float) -> None:
        codec, pixel_format = CODECS[path.suffix.lower()]
        rate = Fraction(fps).limit_denominator(MAX_TIME_BASE // math.ceil(fps))
        self._container = av.open(str(path.absolute()), "w")
        stream = self._container.add_stream(codec, rate, options={"qmin": QUANTIZER, "qmax": QUANTIZER})
        assert isinstance(stream, av.VideoStream)
        self._stream, self._encoder = stream, stream.codec_context
        self._encoder.pix_fmt = pixel_format
        self._frame_count = 0

    def write(self, image: BgrImage) -> None:
        """Append one [H, W, 3] image."""
        if not self._frame_count:
            self._encoder.height, self._encoder.width = image.shape[:2]
        with self._translate_errors():
            self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
        self._frame_count += 1

    def close(self) -> None:
        """Flush the encoder and write the index."""
        with self._translate_errors(), self._container:
            if self._frame_count:
                self._container.mux(self._stream.encode())

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            size = f"{self._encoder.width}×{self._encoder.height}"
            raise OutputError(f"cannot write the {size} video: {error.strerror}") from error
