"""Finds, orders and reads image files."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from natsort import natsorted, ns

from superpoint_ros.errors import ImageError, InputError
from superpoint_ros.images import DepthImage, Image, check_photo_size, to_gray
from superpoint_ros.messages.depth import convert_depth_to_meters
from superpoint_ros.messages.image_codecs import decode_image

IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".bmp", ".tif", ".tiff"),
}
# Such a file is a frame that cannot be decoded, so that the result is partial and not silently incomplete.
UNSUPPORTED_IMAGE_SUFFIXES = {
    *(".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".exr"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
}
DECIMAL_NUMBER = re.compile(r"(?<![\d.])(\d+)\.(\d+)(?!\.?\d)")
MAX_LISTED_FILES = 5
logger = logging.getLogger(__name__)


def is_image_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a supported image format."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_images(directory: Path) -> list[Path]:
    """Return the visible image files directly in `directory`, in natural order."""
    return sort_naturally(file for file in directory.iterdir() if is_image_file(file) and not file.name.startswith("."))


def iter_files(directory: Path, ancestors: Collection[str] = ()) -> Iterator[Path]:
    """Yield the files below `directory`, following links. A hidden or unreadable directory is yielded as a whole."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:  # a link cycle
        return
    try:
        entries = list(os.scandir(directory))
    except OSError as error:
        if not ancestors:
            raise InputError(f"cannot read {directory}: {error.strerror}") from error
        yield directory
        return
    for entry in entries:
        if os.path.isdir(entry) and not entry.name.startswith("."):
            yield from iter_files(directory / entry.name, {*ancestors, real_path})
        else:
            yield directory / entry.name


def select_frame_files(files: Iterable[Path]) -> list[Path]:
    """Return the visible images among `files` in natural order. An unsupported one counts unless it has a copy."""
    visible_files = [file for file in files if not file.name.startswith(".")]
    images = list(filter(is_image_file, visible_files))
    unsupported_files = [file for file in visible_files if file.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES]
    converted_stems = {file.stem for file in images} if unsupported_files else set()
    return sort_naturally(images + [file for file in unsupported_files if file.stem not in converted_stems])


def sort_naturally(files: Iterable[Path]) -> list[Path]:
    """Sort `files` by directory and then by name, comparing runs of digits as numbers.

    In "1.25.png" the 25 is a decimal fraction, unless some name has a trailing zero there, as "cam0.10.png" has.
    """
    files = sorted(files, key=str)
    fractions = [match[2] for file in files for match in DECIMAL_NUMBER.finditer(file.stem)]
    has_trailing_zero = any(len(fraction) > 1 and fraction.endswith("0") for fraction in fractions)
    width = 0 if has_trailing_zero else max(map(len, fractions), default=0)

    def get_key(file: Path) -> tuple[tuple[str, ...], str]:
        return file.parts[:-1], DECIMAL_NUMBER.sub(lambda match: f"{match[1]}.{match[2].ljust(width, '0')}", file.stem)

    return natsorted(files, key=get_key, alg=ns.IGNORECASE)


def report_ignored_files(root: Path, files: Iterable[Path], reason: str) -> None:
    """Log one warning that counts the `files` below `root` that are not read, by directory where they are many."""
    names = sorted(os.path.relpath(file, root) for file in files)
    if not names:
        return
    entries = names
    if len(names) > MAX_LISTED_FILES:
        entries = list(dict.fromkeys(os.path.join(os.path.dirname(name), f"*{Path(name).suffix}") for name in names))
    listing = ", ".join(entries[:MAX_LISTED_FILES]) + (", ..." if len(entries) > MAX_LISTED_FILES else "")
    logger.warning("ignored %d file%s in %s (%s): %s", len(names), "s" * (len(names) > 1), root, reason, listing)


def read_image(path: Path) -> Image:
    """Return the [H, W] gray pixels of the image file `path`, at its own bit depth and in its stored orientation."""
    return to_gray(_read_pixels(path))


def read_depth_image(path: Path, depth_scale: float) -> DepthImage:
    """Return [H, W] meters from the depth image `path`, in which `depth_scale` counts make a meter."""
    return convert_depth_to_meters(_read_pixels(path), depth_scale)


def _read_pixels(path: Path) -> Image:
    if (suffix := path.suffix.lower()) in UNSUPPORTED_IMAGE_SUFFIXES:
        raise ImageError(f"{suffix[1:].upper()} images are not supported: convert them to JPEG, PNG or TIFF")
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:  # ValueError: a listing's name holds a null byte
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    return decode_image(data, check_photo_size)
