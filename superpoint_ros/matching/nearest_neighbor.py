"""Brute-force descriptor matching: mutual nearest neighbors with a ratio test (Lowe, IJCV 2004)."""

import math
import threading
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import LibController, ThreadpoolController

from superpoint_ros.core import Features
from superpoint_ros.datatypes import Descriptors, Floats, Indices
from superpoint_ros.errors import InputError
from superpoint_ros.matching.kernels.similarity import scale_to_unit_length, select_mutual_matches, update_two_best

BLOCK_SIZE = 2**16  # similarities at a time: they stay in the cache, and memory stays linear
MIN_BLOCK_ROWS = 64
# Where most descriptors have a twin, the others are often repetitions too, which only the image border changed.
REPETITIVE_TWIN_RATIO = 0.4
REPETITIVE_RAMP = 0.3
REPETITIVE_TWIN_DISTANCE = 0.25


class _BlasThreadLimit:
    """Limits BLAS to one thread while any thread is inside it. A pool spins between frames, and slows busy cores."""

    def __init__(self) -> None:
        self._lock, self._user_count = threading.Lock(), 0
        self._thread_counts: list[int] = []

    @cached_property
    def _libraries(self) -> list[LibController]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._thread_counts = [library.get_num_threads() for library in self._libraries]
                self._set_thread_counts([1] * len(self._libraries))
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._set_thread_counts(self._thread_counts)

    def _set_thread_counts(self, counts: list[int]) -> None:
        for library, count, original in zip(self._libraries, counts, self._thread_counts, strict=True):
            if original != 1:
                library.set_num_threads(count)


single_threaded_blas = _BlasThreadLimit()


def check_comparable(a: Features, b: Features) -> None:
    """Raise InputError unless the descriptors of `a` and `b` can belong to one descriptor space."""
    spaces = a.descriptor_space, b.descriptor_space
    if (all(spaces) and spaces[0] != spaces[1]) or a.descriptors.shape[1] != b.descriptors.shape[1]:
        names = (f"{f.descriptor_space or 'unnamed'} with D = {f.descriptors.shape[1]}" for f in (a, b))
        raise InputError(f"features from different models do not compare: {' and '.join(names)}")


def normalize_rows(rows: Floats) -> Descriptors:
    """Scale each of [N, D] `rows` to unit length. Raises InputError unless all values are finite."""
    unit_rows = np.empty(rows.shape, np.float32)
    if not math.isfinite(scale_to_unit_length(np.ascontiguousarray(rows, np.float32), unit_rows)):
        raise InputError("the descriptors hold NaN or infinity")
    return unit_rows


def normalize_descriptors(features: Features) -> Descriptors:
    """Return [N, D] float32 unit descriptors. uint8 descriptors are bit strings, as ORB's are."""
    descriptors = features.descriptors
    if descriptors.dtype == np.uint8:
        descriptors = np.unpackbits(descriptors, axis=1) - np.float32(0.5)
    if not np.isfinite(features.keypoints).all():
        raise InputError("the keypoints hold NaN or infinity")
    return normalize_rows(descriptors)


def find_two_nearest(
    a: Descriptors, b: Descriptors, nearest_b: Indices | None = None
) -> tuple[NDArray[np.int32], Floats, Floats]:
    """Return, for each row of `b`, its nearest row of `a`, their cosine, and the second highest cosine (or -inf).

    `nearest_b`, if given, receives the nearest row of `b` for each row of `a`.
    """
    (best, second), nearest_a = np.full((2, len(b)), -np.inf, np.float32), np.zeros(len(b), np.int32)
    row_count = max(BLOCK_SIZE // max(len(b), 1), MIN_BLOCK_ROWS)
    with single_threaded_blas:
        for start in range(0, len(a) if len(b) else 0, row_count):
            block = a[start : start + row_count] @ b.T
            update_two_best(block, start, best, second, nearest_a)
            if nearest_b is not None:
                nearest_b[start : start + row_count] = block.argmax(1)
    return nearest_a, best, second


def match_mutual_nearest(
    a: Descriptors, b: Descriptors, ratio: float, twin_distance: float = 0
) -> tuple[Indices, Indices, Floats]:
    """Return indices into [N, D] `a` and [M, D] `b`, and the cosines of those matches, best first.

    A row of `b` must be closer to its match than `ratio` times its distance to any other row of `a`. If that
    second distance (1 - cosine) is below `twin_distance`, the row is ambiguous whatever the ratio; the threshold
    rises if that holds for many rows.
    """
    nearest_b, selected = np.zeros(len(a), np.intp), np.empty(len(b), np.intp)
    nearest_a, best, second = find_two_nearest(a, b, nearest_b)
    if twin_distance:
        twin_ratio = np.count_nonzero(second > 1 - twin_distance) / max(len(b), 1)
        weight = min(max((twin_ratio - REPETITIVE_TWIN_RATIO) / REPETITIVE_RAMP, 0), 1)
        twin_distance += weight * (REPETITIVE_TWIN_DISTANCE - twin_distance)
    limits = float(ratio), float(twin_distance)
    j = selected[: select_mutual_matches(nearest_a, nearest_b, best, second, *limits, selected) if len(a) else 0]
    j = j[(-best[j]).argsort(kind="stable")]
    return nearest_a[j].astype(np.intp), j, best[j]
