"""The base of the sources that read image files."""

import heapq
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.errors import InputError
from superpoint_ros.images import Image
from superpoint_ros.io.sources.exif import read_exif
from superpoint_ros.io.sources.files import (
    IMAGE_SUFFIXES,
    read_depth_image,
    read_image,
    report_ignored_files,
    select_frame_files,
)
from superpoint_ros.io.sources.frame import DEFAULT_FRAME_ID, Frame
from superpoint_ros.io.sources.listings import ImageSequence
from superpoint_ros.io.sources.pairing import PRIMARY, SECONDARY, pair_frames
from superpoint_ros.io.sources.source import Source, SourceOptions
from superpoint_ros.messages import cdr


def make_uniform_stamps(frame_count: int, fps: float) -> list[int]:
    """Return the stamps, in nanoseconds from zero, of `frame_count` frames at `fps`."""
    return [round(index * NANOSECONDS / fps) for index in range(frame_count)]


def pair_by_name(sequence: ImageSequence, files: Sequence[Path]) -> ImageSequence:
    """Give each of `files` the stamp of the frame of `sequence` that has the same stem, and omit the others."""
    files_by_stem = {file.stem: file for file in files}
    pairs = [
        (files_by_stem[file.stem], stamp) for file, stamp in zip(*sequence, strict=True) if file.stem in files_by_stem
    ]
    return ImageSequence([file for file, _ in pairs], [stamp for _, stamp in pairs])


class DirectorySource(Source):
    """The images of `sequence`, named by their paths within the directory `path`."""

    def __init__(self, path: Path, options: SourceOptions, sequence: ImageSequence) -> None:
        super().__init__(path, options)
        if not sequence.files:
            raise InputError(f"{path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}), bag or known dataset")
        if len(sequence.stamps) != len(sequence.files):
            raise InputError(f"{path} has {len(sequence.files)} images and {len(sequence.stamps)} times")
        self._sequence, self.stamps, self.frame_count = sequence, sequence.stamps, len(sequence.files)

    def iter_frames(self) -> Iterator[Frame]:
        frames = self._iter_sequence(self._sequence, read_image)
        if self.sensors == "mono":
            return frames
        if self.sensors == "stereo":
            partners = self._iter_sequence(self._read_partner_sequence(self.right_topic), read_image)
        else:
            read_depth = partial(read_depth_image, depth_scale=self.depth_scale)
            partners = self._iter_sequence(self._read_partner_sequence(self.depth_topic), read_depth, has_exif=False)
        streams = ((PRIMARY, frame) for frame in frames), ((SECONDARY, frame) for frame in partners)
        items = heapq.merge(*streams, key=lambda item: item[1].time)
        return (item for item in pair_frames(items, self.sensors, self.options) if isinstance(item, Frame))

    @abstractmethod
    def _read_partner_sequence(self, name: str) -> ImageSequence:
        """Return the images of `name`, which is `right_topic` or `depth_topic`."""

    @abstractmethod
    def _list_metadata_files(self) -> list[Path]:
        """Return the listings, calibrations and ground truth that the layout may have."""

    def _list_input_files(self) -> list[Path]:
        files = [*self._sequence.files, *filter(Path.is_file, self._list_metadata_files())]
        for name in filter(None, (self.right_topic, self.depth_topic)):
            try:
                files += self._read_partner_sequence(name).files
            except InputError:  # reported if the sensor is used
                continue
        return files

    def _report_ignored_images(self, all_files: Iterable[Path], reason: str) -> None:
        """Warn of the images among `all_files` that belong to no sensor. A dataset's other files are not frames."""
        report_ignored_files(self.path, select_frame_files(set(all_files).difference(self.list_files())), reason)

    def _iter_sequence(
        self, sequence: ImageSequence, read: Callable[[Path], Image], has_exif: bool = True
    ) -> Iterator[Frame]:
        for file, stamp in zip(*sequence, strict=True):
            name = file.relative_to(self.path) if file.is_relative_to(self.path) else file
            frame = Frame(name.as_posix(), cdr.make_header(stamp, DEFAULT_FRAME_ID), stamp, partial(read, file))
            yield replace(frame, exif=read_exif(file)) if has_exif else frame
