"""Time per frame, compared with OpenCV's ORB in the same run."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle
from statistics import median
from typing import TypeVar

import cv2

from superpoint_ros.images import GrayImage

ROUNDS = 7
ROUND_SECONDS = 0.03

Workload = Callable[[], object]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Timing:
    """One row of `superpoint bench`. The field names are the keys of its JSON output."""

    name: str
    ms: float
    orb_ms: float
    preparation_ms: float | None = None
    figures: dict[str, float] = field(default_factory=dict)  # further metrics


def time_call(function: Callable[[], Result]) -> tuple[Result, float]:
    """Call `function`, and return its result and its duration in milliseconds."""
    start = time.perf_counter()
    return function(), 1000 * (time.perf_counter() - start)


def _time_round(workload: Workload) -> list[float]:
    times: list[float] = []
    while len(times) < 2 or sum(times) < 1000 * ROUND_SECONDS:
        times.append(time_call(workload)[1])
    return times


def time_interleaved(*workloads: Workload) -> list[float]:
    """Return each workload's median milliseconds. They are interleaved, so that other load affects them equally."""
    times: list[list[float]] = [[] for _ in workloads]
    for workload in workloads:
        workload()
    for _ in range(ROUNDS):
        for workload, workload_times in zip(workloads, times, strict=True):
            workload_times += _time_round(workload)
    return [median(workload_times) for workload_times in times]


def make_orb_workload(frames: list[GrayImage], max_keypoints: int) -> Workload:
    """Return a function that runs OpenCV's ORB on the next of `frames`."""
    orb, images = cv2.ORB.create(max_keypoints), cycle(frames)
    return lambda: orb.detectAndCompute(next(images), None)


def time_against_orb(name: str, workload: Workload, frames: list[GrayImage], max_keypoints: int) -> Timing:
    """Time `workload`, interleaved with ORB on `frames`."""
    ms, orb_ms = time_interleaved(workload, make_orb_workload(frames, max_keypoints))
    return Timing(name, ms, orb_ms)
