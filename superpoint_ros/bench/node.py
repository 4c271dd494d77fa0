"""The node over DDS on localhost, from publishing a frame to having its features."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from statistics import median

import numpy as np

from superpoint_ros.bench.processes import get_cpu_seconds, get_memory_mb, write_parameter_file
from superpoint_ros.bench.timing import Timing, make_orb_workload, time_call, time_interleaved
from superpoint_ros.errors import SuperPointError
from superpoint_ros.extractor import Extractor
from superpoint_ros.harness.driver import NodeDriver
from superpoint_ros.harness.latency import play_frames
from superpoint_ros.images import GrayImage
from superpoint_ros.settings.extractor import ExtractorSettings

DURATION_SECONDS = 5


def _time_at_frame_rate(extractor: Extractor, frames: list[GrayImage], rate: float) -> float:
    """Return the median milliseconds at `rate` Hz. A core that has been idle is slower."""
    times = []
    for frame in frames:
        times.append(time_call(partial(extractor, frame))[1])
        time.sleep(max(1 / rate - times[-1] / 1000, 0))
    return median(times)


def time_node(frames: list[GrayImage], settings: ExtractorSettings, rates: list[int]) -> Iterator[Timing]:
    """Measure the node's latency, loss, CPU time and memory at each of `rates`, in Hz."""
    extractor = Extractor.from_settings(settings)
    with tempfile.TemporaryDirectory() as directory, closing(NodeDriver()) as driver:
        arguments = "--log-level", "error", "--params-file", write_parameter_file(directory, settings)
        pid = driver.start_node("superpoint_node", *arguments).pid
        play_frames(driver, frames, len(frames), min(rates))
        for rate in rates:
            initial_cpu_seconds = get_cpu_seconds(pid)
            if not (latencies := play_frames(driver, frames, rate * DURATION_SECONDS, rate).latencies):
                raise SuperPointError(f"no features came back from the node at {rate} Hz")
            figures = {
                "p99_ms": 1000 * float(np.percentile(latencies, 99)),
                "percent_lost": 100 * (1 - len(latencies) / (rate * DURATION_SECONDS)),
                "cpu_ms": 1000 * (get_cpu_seconds(pid) - initial_cpu_seconds) / len(latencies),
                "extractor_ms": _time_at_frame_rate(extractor, frames, rate),
                "memory_mb": get_memory_mb(pid),
            }
            (orb_ms,) = time_interleaved(make_orb_workload(frames, extractor.settings.max_keypoints))
            yield Timing(f"node at {rate} Hz", 1000 * median(latencies), orb_ms, figures=figures)
