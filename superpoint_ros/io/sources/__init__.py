"""Frames from a bag, a video, an image or a directory of images."""

from pathlib import Path

from superpoint_ros.errors import InputError
from superpoint_ros.io.bags.reader import METADATA_FILE, find_bag_files
from superpoint_ros.io.sources.bag_source import BagSource
from superpoint_ros.io.sources.datasets import is_dataset, open_directory
from superpoint_ros.io.sources.files import (
    UNSUPPORTED_IMAGE_SUFFIXES,
    is_image_file,
    iter_files,
    list_images,
    report_ignored_files,
)
from superpoint_ros.io.sources.frame import Exif, Frame, PassthroughMessage
from superpoint_ros.io.sources.single_file import ImageFileSource
from superpoint_ros.io.sources.source import Source, SourceOptions

__all__ = ["Exif", "Frame", "PassthroughMessage", "Source", "SourceOptions", "is_dataset", "open_source"]


def open_source(path: Path, options: SourceOptions | None = None) -> Source:
    """Open the input at `path`. The caller closes the result.

    Raise InputError if it is unreadable, or lacks the sensors or the calibration that `options` require.
    """
    source = _create_source(path.parent if path.name == METADATA_FILE else path, options or SourceOptions())
    try:
        source.select_sensors()
    except BaseException:
        source.close()
        raise
    return source


def _create_source(path: Path, options: SourceOptions) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if find_bag_files(path) or ((path / METADATA_FILE).is_file() and not (list_images(path) or is_dataset(path))):
        source = BagSource(path, options)
        if path.is_dir():
            other_files = set(iter_files(path)).difference(source.list_files())
            report_ignored_files(path, other_files, "not part of the bag")
        return source
    if path.is_dir():
        return open_directory(path, options)
    if is_image_file(path) or path.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES - {".jp2", ".exr"}:
        return ImageFileSource(path, options)
    from superpoint_ros.io.sources.video_source import VideoSource  # imports PyAV

    return VideoSource(path, options)
