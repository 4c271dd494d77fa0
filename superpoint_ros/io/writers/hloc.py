"""Writes hloc's feature file: one HDF5 group for each image, nested as the directories of its name are."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from superpoint_ros.errors import OutputError, require_extra
from superpoint_ros.io.writers.base import FrameResult
from superpoint_ros.matching.nearest_neighbor import normalize_descriptors
from superpoint_ros.messages import cdr

with require_extra("export"):
    import h5py

METADATA_CACHE_BYTES = 2**18  # HDF5's default lets it grow to hundreds of megabytes


class HlocWriter:
    """A FeatureWriter for the .h5 file `path`."""

    def __init__(self, path: Path) -> None:
        self._file = h5py.File(path, "w")
        cache = self._file.id.get_mdc_config()
        cache.initial_size = cache.min_size = cache.max_size = METADATA_CACHE_BYTES
        self._file.id.set_mdc_config(cache)
        self._names: set[str] = set()

    def write(self, result: FrameResult) -> None:
        """Append the frame's group, with descriptors as float32 [D, N]."""
        frame, features = result.frame, result.features
        name = os.path.normpath(frame.name)  # HDF5 also takes ./a and a for one name
        if name in self._names:
            raise OutputError(f"the input lists {frame.name} twice, and an .h5 file holds each name once")
        self._names.add(name)
        is_float = features.descriptors.dtype == np.float32
        descriptors = features.descriptors if is_float else normalize_descriptors(features)
        with _translate_hdf5_errors(), ExitStack() as rollback:
            group = self._file.create_group(_encode_name(frame.name))
            rollback.callback(self._file.__delitem__, _encode_name(frame.name))
            group["keypoints"] = features.keypoints
            group["scores"] = features.scores
            group["descriptors"] = descriptors.T
            group["image_size"] = np.array(result.image_size)
            group["keypoints"].attrs["uncertainty"] = features.pixel_scale
            group.attrs["stamp"] = cdr.get_stamp(frame.header)
            group.attrs["descriptor_space"] = features.descriptor_space
            self._file.flush()
            rollback.pop_all()

    def close(self) -> None:
        """Close the file."""
        with _translate_hdf5_errors():
            self._file.close()


def _encode_name(name: str) -> str | bytes:
    """Keep the bytes of a file name that is not UTF-8, which h5py then also returns as bytes."""
    return name if name.encode(errors="replace").decode() == name else os.fsencode(name)


@contextmanager
def _translate_hdf5_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # h5py raises the latter for a failed flush
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise OutputError(f"cannot write the .h5 file: {reason}") from error
