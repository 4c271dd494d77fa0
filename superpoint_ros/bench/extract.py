"""`superpoint extract` from bag to bag."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from rosbags.rosbag2 import Writer

from superpoint_ros.bench.processes import get_memory_mb, write_parameter_file
from superpoint_ros.bench.timing import Timing, make_orb_workload, time_call, time_interleaved
from superpoint_ros.errors import SuperPointError
from superpoint_ros.extractor import Extractor
from superpoint_ros.images import GrayImage
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import IMAGE, make_image_message
from superpoint_ros.settings.extractor import ExtractorSettings

MAX_FRAMES, MAX_PIXELS = 1000, 320_000_000  # in the temporary bag
POLL_SECONDS = 0.02


def _write_bag(path: Path, frames: list[GrayImage], count: int) -> None:
    with Writer(path, version=8) as writer:
        topic = writer.add_connection("/image", IMAGE, typestore=cdr.get_cdr_typestore())
        for stamp, frame in enumerate(islice(cycle(frames), count)):
            writer.write(topic, stamp, cdr.serialize(make_image_message(cdr.make_header(stamp, "camera"), frame)))
    os.sync()


def _measure_peak_mb(*arguments: str) -> float:
    """Run the command and sample its memory. The child's rusage would count this process's memory too."""
    peak_mb = 0.0
    with subprocess.Popen([sys.executable, "-m", "superpoint_ros", *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_mb = max(peak_mb, get_memory_mb(process.pid))
            time.sleep(POLL_SECONDS)
    if process.returncode:
        raise SuperPointError(f"superpoint extract ended with status {process.returncode}")
    return peak_mb


def time_extract(frames: list[GrayImage], settings: ExtractorSettings) -> Iterator[Timing]:
    """Time the whole command per frame, its start-up included, on a bag and on one a tenth as long."""
    extractor, images = Extractor.from_settings(settings), cycle(frames)
    max_count = min(MAX_FRAMES, MAX_PIXELS // frames[0].size)
    for count in (-(-max_count // 10), max_count):
        with tempfile.TemporaryDirectory() as directory:
            _write_bag(Path(directory, "in"), frames, count)
            options = "-o", f"{directory}/out", "--params", write_parameter_file(directory, settings)
            peak_mb, ms = time_call(partial(_measure_peak_mb, "extract", f"{directory}/in", *options))
        extractor_ms, orb_ms = time_interleaved(
            lambda: extractor(next(images)), make_orb_workload(frames, extractor.settings.max_keypoints)
        )
        yield Timing(
            f"extract {count} frames", ms / count, orb_ms, figures={"extractor_ms": extractor_ms, "peak_mb": peak_mb}
        )
