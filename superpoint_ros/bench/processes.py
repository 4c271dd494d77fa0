"""Passes settings to a child process, and measures its resource use."""

import json
from dataclasses import asdict
from pathlib import Path

import psutil

from superpoint_ros.io.parameter_file import PARAMETERS_KEY
from superpoint_ros.settings.extractor import ExtractorSettings


def write_parameter_file(directory: str, settings: ExtractorSettings) -> str:
    """Write `settings` as a ROS parameter file in `directory`, and return its path."""
    path = Path(directory, "settings.yaml")
    document = {"/**": {PARAMETERS_KEY: asdict(settings)}}
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")  # JSON is valid YAML
    return str(path)


def get_memory_mb(pid: int) -> float:
    """Return the resident memory of a process in MiB: 0 if it has exited and is not yet reaped."""
    return psutil.Process(pid).memory_info().rss / 2**20


def get_cpu_seconds(pid: int) -> float:
    """Return the user and system time of a process."""
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system
