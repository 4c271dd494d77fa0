"""Decodes JPEG, PNG, PNM, BMP, TIFF and WebP data. Pillow parses the header, and OpenCV the pixels."""

import io
import struct
from collections.abc import Callable
from typing import BinaryIO

import cv2
import numpy as np
import PIL.Image
from PIL import JpegImagePlugin, TiffImagePlugin, WebPImagePlugin  # noqa: F401  (spares loading every plugin)
from PIL.ImageFile import ImageFile

from superpoint_ros.errors import ImageError
from superpoint_ros.images import MAX_PHOTO_PIXELS, ORIENTATIONS, Image, check_size, rotate_to_stored

FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP")
JPEG_END_MARKER = b"\xff\xd9"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"mif1", b"avif")
ORIENTATION_TAG = 0x0112
PILLOW_PARSE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, struct.error)

# Pillow's limit is process-wide and has no per-call override. Its default rejects a 200-megapixel photograph.
if PIL.Image.MAX_IMAGE_PIXELS is not None:
    PIL.Image.MAX_IMAGE_PIXELS = max(PIL.Image.MAX_IMAGE_PIXELS, MAX_PHOTO_PIXELS)


def check_not_heif(data: bytes) -> None:
    """Raise ImageError if `data` starts a HEIC or AVIF image, of which FFmpeg would decode a single tile."""
    if data[4:8] == b"ftyp" and data[8:12] in HEIF_BRANDS:
        raise ImageError("HEIC, HEIF and AVIF images are not supported: convert them to JPEG or PNG")


def open_image_header(file: BinaryIO) -> ImageFile:
    """Parse the header of the image in `file` without decoding its pixels."""
    try:
        return PIL.Image.open(file, formats=FORMATS)
    except PIL.Image.DecompressionBombError as error:
        raise ImageError(f"the image is past the limit of {MAX_PHOTO_PIXELS} pixels") from error
    except PILLOW_PARSE_ERRORS as error:
        raise ImageError("the data is not JPEG, PNG, PNM, BMP, TIFF or WebP, or its header is truncated") from error


def decode_image(data: bytes, validate_size: Callable[[int, int], None] = check_size) -> Image:
    """Decode `data` to a gray [H, W] or BGR [H, W, 3] array, at its own bit depth and in its stored orientation.

    `validate_size(width, height)` is called before the pixels are allocated. A JPEG gives its luma plane.
    """
    check_not_heif(data)
    file, color_flag, orientation = io.BytesIO(data), cv2.IMREAD_ANYCOLOR, 1
    if data.startswith(TIFF_SIGNATURES):
        width, height, orientation = _read_tiff_tags(file)
        validate_size(width, height)
    else:
        header = open_image_header(file)
        validate_size(*header.size)
        if isinstance(header, JpegImagePlugin.JpegImageFile):
            color_flag = cv2.IMREAD_GRAYSCALE
            if data.find(JPEG_END_MARKER, file.tell()) < 0:  # OpenCV 4 would fill the missing rows
                raise ImageError("the JPEG data is truncated")
    flags = color_flag | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        raise ImageError(f"the compressed data is damaged: {error.err}") from error
    if pixels is None:
        raise ImageError("the compressed data is truncated or damaged")
    return rotate_to_stored(pixels, orientation)  # OpenCV rotates a TIFF regardless of IMREAD_IGNORE_ORIENTATION


def _read_tiff_tags(file: BinaryIO) -> tuple[int, int, int]:
    """Return the width, height and orientation. `Image.open` rejects signed, floating-point and 64-bit samples."""
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(8))
        file.seek(tags.next)
        tags.load(file)
        size = int(tags[TiffImagePlugin.IMAGEWIDTH]), int(tags[TiffImagePlugin.IMAGELENGTH])
        orientation = tags.get(ORIENTATION_TAG)
    except PILLOW_PARSE_ERRORS as error:
        raise ImageError("the TIFF header is truncated or damaged") from error
    return *size, orientation if orientation in ORIENTATIONS else 1
