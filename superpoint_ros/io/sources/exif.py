"""Reads a photograph's orientation and focal length from its EXIF tags."""

import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path

from superpoint_ros.errors import ImageError
from superpoint_ros.images import ORIENTATIONS
from superpoint_ros.io.sources.frame import Exif
from superpoint_ros.messages.image_codecs import ORIENTATION_TAG, PILLOW_PARSE_ERRORS, open_image_header

MAKE_TAG, MODEL_TAG, EXIF_IFD_TAG = 0x010F, 0x0110, 0x8769
FOCAL_LENGTH_TAG, FOCAL_LENGTH_35MM_TAG = 0x920A, 0xA405
PIXEL_X_DIMENSION_TAG, PIXEL_Y_DIMENSION_TAG = 0xA002, 0xA003
FOCAL_PLANE_RESOLUTION_TAG, FOCAL_PLANE_UNIT_TAG = 0xA20E, 0xA210
MILLIMETERS_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
FULL_FRAME_DIAGONAL = math.hypot(36, 24)  # millimeters


def read_exif(path: Path) -> Exif:
    """Return the tags of the image file `path`, or the defaults if it has none or is unreadable."""
    try:
        with path.open("rb") as file:
            image = open_image_header(file)
            if image.format != "TIFF" and "exif" not in image.info:
                return Exif()  # getexif would decode a PNG to look behind its pixels
            tags = image.getexif()
            photo_tags = tags.get_ifd(EXIF_IFD_TAG)
            orientation = tags.get(ORIENTATION_TAG)
            camera = str(tags.get(MAKE_TAG, "")).strip("\0 "), str(tags.get(MODEL_TAG, "")).strip("\0 ")
    except (ImageError, *PILLOW_PARSE_ERRORS):
        return Exif()
    focal_lengths = _get_positive(photo_tags, FOCAL_LENGTH_TAG), _get_positive(photo_tags, FOCAL_LENGTH_35MM_TAG)
    return Exif(
        int(orientation) if orientation in ORIENTATIONS else 1,
        _compute_focal_length(photo_tags, image.size),
        "|".join([*camera, *(f"{length:g}" for length in focal_lengths)]) if any((*camera, *focal_lengths)) else "",
    )


def _compute_focal_length(tags: Mapping[int, object], size: tuple[int, int]) -> float:
    """Return pixels, from the 35 mm equivalent or else from the sensor's resolution; 0 if neither is stated."""
    if equivalent := _get_positive(tags, FOCAL_LENGTH_35MM_TAG):
        return equivalent * math.hypot(*size) / FULL_FRAME_DIAGONAL
    unit = MILLIMETERS_PER_UNIT.get(int(_get_positive(tags, FOCAL_PLANE_UNIT_TAG) or 2), math.inf)
    pixels_per_millimeter = _get_positive(tags, FOCAL_PLANE_RESOLUTION_TAG) / unit
    original_side = max(_get_positive(tags, PIXEL_X_DIMENSION_TAG), _get_positive(tags, PIXEL_Y_DIMENSION_TAG))
    scale = max(size) / original_side if original_side else 1  # resizing usually leaves the tags as they were
    return _get_positive(tags, FOCAL_LENGTH_TAG) * pixels_per_millimeter * scale


def _get_positive(tags: Mapping[int, object], tag: int) -> float:
    value = tags.get(tag)
    try:
        number = float(value) if isinstance(value, Real) else 0.0
    except ZeroDivisionError:  # cameras write 0/0 for an unknown value
        return 0.0
    return number if 0 < number < math.inf else 0.0
