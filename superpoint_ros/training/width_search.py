"""Finds the mildest pruning that reaches a speed-up on this machine."""

import time
from bisect import bisect_left
from collections.abc import Callable
from statistics import median

from superpoint_ros.errors import SettingError
from superpoint_ros.images import GrayImage
from superpoint_ros.models.model import Model
from superpoint_ros.training.networks.pruning import WIDTH_SCHEDULE, get_scheduled_widths
from superpoint_ros.training.networks.vgg import Vgg

TIMING_ROUNDS = 7
SPEED_MARGIN = 1.04  # timings vary from run to run


def measure_speed_up(baseline: Model, candidate: Model, frame: GrayImage) -> float:
    """Return the ratio of two single-threaded models' times on `frame`. CPU time is least affected by other load."""
    ratios = []
    for _ in range(TIMING_ROUNDS):
        times = [time.thread_time()]
        for model in (baseline, candidate):
            model(frame)
            times.append(time.thread_time())
        ratios.append((times[1] - times[0]) / (times[2] - times[1]))
    return median(ratios)


def search_widths(
    network: Vgg, min_speed_up: float, measure_widths: Callable[[tuple[int, ...]], float]
) -> tuple[int, ...]:
    """Return the first widths of WIDTH_SCHEDULE for which `measure_widths` gives at least `min_speed_up`."""
    candidates = [get_scheduled_widths(network, pruning_level) for pruning_level in range(len(WIDTH_SCHEDULE))]
    index = bisect_left(candidates, True, key=lambda widths: measure_widths(widths) >= min_speed_up * SPEED_MARGIN)
    if index == len(candidates):
        raise SettingError(f"no pruning makes this model {min_speed_up:g} times as fast here: lower --speed-up")
    return candidates[index]
