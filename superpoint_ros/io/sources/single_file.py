"""A single image file: one frame, or the pages of a TIFF stack or an animation."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ImageSequence
from PIL.Image import Image as PillowImage

from superpoint_ros.errors import ImageError, InputError
from superpoint_ros.images import Image, to_gray
from superpoint_ros.io.sources.directory_source import make_uniform_stamps
from superpoint_ros.io.sources.exif import read_exif
from superpoint_ros.io.sources.files import read_image
from superpoint_ros.io.sources.frame import DEFAULT_FRAME_ID, Frame, make_frame_name
from superpoint_ros.io.sources.source import Source, SourceOptions
from superpoint_ros.messages import cdr
from superpoint_ros.messages.image_codecs import PILLOW_PARSE_ERRORS, open_image_header


def count_pages(path: Path) -> int:
    """Return the number of images in the file `path`. A smaller second page is a thumbnail, and does not count."""
    try:
        with path.open("rb") as file:
            image = open_image_header(file)
            if image.format == "MPO" or not getattr(image, "is_animated", False):
                return 1
            size = image.size
            image.seek(1)
            return int(getattr(image, "n_frames", 1)) if image.size == size else 1
    except (ImageError, *PILLOW_PARSE_ERRORS):  # loading the frame reports it
        return 1


class ImageFileSource(Source):
    """One image file."""

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(path, options)
        self.frame_count = count_pages(path)
        self.stamps = make_uniform_stamps(self.frame_count, options.fps)

    def iter_frames(self) -> Iterator[Frame]:
        if self.frame_count == 1:
            header = cdr.make_header(0, DEFAULT_FRAME_ID)
            yield Frame(self.path.name, header, 0, partial(read_image, self.path), read_exif(self.path))
            return
        with self.path.open("rb") as file:
            pages = ImageSequence.Iterator(open_image_header(file))
            for index, stamp in enumerate(self.stamps):
                try:
                    pixels = _convert_page(next(pages))
                except (*PILLOW_PARSE_ERRORS, StopIteration) as error:
                    raise InputError(f"{self.path} is truncated or damaged at page {index + 1}: {error}") from error
                header = cdr.make_header(stamp, DEFAULT_FRAME_ID)
                yield Frame(make_frame_name(index), header, stamp, partial(to_gray, pixels))


def _convert_page(page: PillowImage) -> Image:
    """Return gray or BGR pixels at the page's own bit depth."""
    if page.mode.startswith("I;16"):
        return np.asarray(page).astype(np.uint16)
    return np.asarray(page) if page.mode in ("L", "I", "F") else np.asarray(page.convert("RGB"))[..., ::-1]
