"""Decodes sensor_msgs Image and CompressedImage to a gray array, at the message's own bit depth."""

import re
from typing import NamedTuple

import cv2
import numpy as np

from superpoint_ros.errors import ImageError
from superpoint_ros.images import BgrImage, GrayImage, Image, check_size, to_gray
from superpoint_ros.messages import cdr
from superpoint_ros.messages.image_codecs import TIFF_SIGNATURES, decode_image
from superpoint_ros.messages.types import Message

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE)
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"

COLOR_CONVERSIONS = {
    "rgb": cv2.COLOR_RGB2GRAY,
    "bgr": cv2.COLOR_BGR2GRAY,
    "rgba": cv2.COLOR_RGBA2GRAY,
    "bgra": cv2.COLOR_BGRA2GRAY,
}
BAYER_CONVERSIONS = {  # OpenCV names a pattern after its second row
    "bayer_rggb": cv2.COLOR_BayerBG2GRAY,
    "bayer_bggr": cv2.COLOR_BayerRG2GRAY,
    "bayer_gbrg": cv2.COLOR_BayerGR2GRAY,
    "bayer_grbg": cv2.COLOR_BayerGB2GRAY,
}
OPENCV_DEPTHS = {"8u": "u1", "8s": "i1", "16u": "u2", "16s": "i2", "32s": "i4", "32f": "f4", "64f": "f8"}
# FFmpeg's decoder for each pattern of a message's `format` or `encoding`, which may name an encoder instead.
VIDEO_CODEC_PATTERNS = {"h264": r"[hx]\.?264|\bavc1?\b", "hevc": r"[hx]\.?265|hevc", "vp9": "vp9", "av1": "av1"}


class PixelLayout(NamedTuple):
    """How an encoding stores a pixel."""

    dtype: str
    channel_count: int
    conversion: int | None = None  # OpenCV's code for the conversion to gray; None for gray, BGR and BGRA


LAYOUTS = {
    **{f"mono{bits}": PixelLayout(f"u{bits // 8}", 1) for bits in (8, 16)},
    **{
        f"{name}{bits}": PixelLayout(f"u{bits // 8}", 1 if name in BAYER_CONVERSIONS else len(name), code)
        for name, code in (COLOR_CONVERSIONS | BAYER_CONVERSIONS).items()
        for bits in (8, 16)
    },
    **{f"{name}c{count}": PixelLayout(dtype, count) for name, dtype in OPENCV_DEPTHS.items() for count in (1, 3, 4)},
    **dict.fromkeys(("uyvy", "yuv422"), PixelLayout("u1", 2, cv2.COLOR_YUV2GRAY_UYVY)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), PixelLayout("u1", 2, cv2.COLOR_YUV2GRAY_YUY2)),
    **dict.fromkeys(("nv12", "nv21", "nv24"), PixelLayout("u1", 1)),  # the luma plane comes first
}


def decode_message(message: Message) -> Image:
    """Return the [H, W] gray pixels of an Image or CompressedImage `message`, from rclpy or rosbags."""
    return decode_compressed(bytes(message.data), message.format) if hasattr(message, "format") else decode_raw(message)


def decode_raw(message: Message) -> Image:
    """Return the [H, W] gray pixels of an Image `message`. A mono8 image is a view of the message's data."""
    encoding, width, height = message.encoding.strip().lower(), message.width, message.height
    if encoding not in LAYOUTS:
        raise ImageError(f"unknown encoding {message.encoding[:40]!r}")
    check_size(width, height)
    layout = LAYOUTS[encoding]
    dtype = np.dtype((">" if message.is_bigendian else "<") + layout.dtype)
    pixel_bytes = layout.channel_count * dtype.itemsize
    row_bytes = width * pixel_bytes
    data = np.frombuffer(message.data, np.uint8)
    step = message.step or row_bytes
    if encoding in ("nv12", "nv21") and step * height == len(data) and step >= width * 3 // 2:
        step = step * 2 // 3  # some drivers include the chroma plane in `step`
    if step < row_bytes:
        raise ImageError(f"step is {step} bytes, and a row of {width} {encoding} pixels takes {row_bytes}")
    if len(data) < (image_bytes := (height - 1) * step + row_bytes):
        raise ImageError(f"truncated data: {len(data)} bytes, where {width}×{height} {encoding} takes {image_bytes}")
    shape, strides = (height, width, layout.channel_count), (step, pixel_bytes, dtype.itemsize)
    pixels: Image = np.require(np.ndarray(shape, dtype, data, strides=strides), layout.dtype, "A")
    return to_gray(pixels) if layout.conversion is None else _convert_color(pixels, layout.conversion)


def decode_compressed(data: bytes, message_format: str = "") -> Image:
    """Return the [H, W] gray pixels of a CompressedImage's `data`.

    The bytes identify the codec. `message_format` says only whether they hold a Bayer mosaic or RGB channel order.
    compressed_image_transport writes it as "<original encoding>; <codec> compressed <stored encoding>", and omits
    the stored encoding where it converted nothing.
    """
    message_format = message_format.lower()
    if "compresseddepth" in message_format:
        raise ImageError(f"format {message_format[:40]!r} is a depth map: use the camera's image topic")
    if codec := find_video_codec(message_format):
        raise ImageError(f"{codec} video is decoded only from a bag: republish the topic as raw images")
    pixels = decode_image(data)
    stored_encoding = message_format.partition(" compressed ")[2].strip() or message_format.partition(";")[0]
    if pixels.ndim == 3 and stored_encoding.startswith("rgb") and data.startswith(TIFF_SIGNATURES):
        pixels = pixels[..., ::-1]  # the TIFF publisher passes RGB to OpenCV unconverted
    if pixels.ndim == 2 and (pattern := re.match(r"bayer_(rggb|bggr|gbrg|grbg)", stored_encoding)):
        return _convert_color(pixels, BAYER_CONVERSIONS[pattern[0]])
    return to_gray(pixels)


def find_video_codec(message_format: str) -> str:
    """Return the name of FFmpeg's decoder for a message's `format` or `encoding`, or "" if it is not video."""
    return next((name for name, regex in VIDEO_CODEC_PATTERNS.items() if re.search(regex, message_format.lower())), "")


def _convert_color(pixels: Image, conversion: int) -> Image:
    try:
        return cv2.cvtColor(pixels, conversion)
    except cv2.error as error:
        raise ImageError(f"pixels of shape {pixels.shape} do not fit their encoding: {error.err}") from error


def make_image_message(header: cdr.Header, pixels: GrayImage | BgrImage) -> Message:
    """Create a mono8 or bgr8 Image message from [H, W] or [H, W, 3] `pixels`."""
    height, width = pixels.shape[:2]
    return cdr.make_message(
        IMAGE,
        header=header,
        height=height,
        width=width,
        encoding="mono8" if pixels.ndim == 2 else "bgr8",
        is_bigendian=0,
        step=pixels.size // height,
        data=pixels.ravel(),
    )
