"""The output directory of `eval`: results.json, report.html and the trajectories."""

import json
import re
from collections.abc import Container, Sequence
from pathlib import Path

from superpoint_ros.evaluation.report import render_report
from superpoint_ros.evaluation.runner import DatasetEvaluation
from superpoint_ros.evaluation.tables import summarize_metrics
from superpoint_ros.io.atomic_output import AtomicOutput
from superpoint_ros.io.trajectory_files import format_tum_trajectory

RESULTS_FILE, REPORT_FILE = "results.json", "report.html"
FORMAT_VERSION = 1
MAX_STEM_CHARACTERS, MAX_STEM_BYTES = 150, 240


def write_results(output: AtomicOutput, datasets: Sequence[DatasetEvaluation]) -> None:
    """Stage the directory. The report comes last, since the rest is worth keeping without it."""
    output.path.mkdir()
    (output.path / RESULTS_FILE).write_text(json.dumps(_serialize_results(datasets), indent=2), encoding="utf-8")
    used_names: set[str] = set()
    for dataset in datasets:
        for method, result in dataset.results.items():
            if result.trajectory:
                used_names.add(name := _choose_trajectory_name(dataset.name, method, used_names))
                (output.path / name).write_text(format_tum_trajectory(result.trajectory), encoding="ascii")
    output.is_recoverable = True
    (output.path / REPORT_FILE).write_text(render_report(datasets), encoding="utf-8", errors="backslashreplace")


def is_result_directory(directory: Path) -> bool:
    """Tell whether `directory` holds a results.json of ours, and no file that the run which wrote it did not write."""
    expected_names = {RESULTS_FILE, REPORT_FILE}
    try:
        results = json.loads((directory / RESULTS_FILE).read_bytes())
        for dataset in results["inputs"]:
            for method, metrics in dataset["methods"].items():
                if metrics.keys() & {"odometry_rmse_m", "lost_frames"}:
                    expected_names.add(_choose_trajectory_name(dataset["name"], method, expected_names))
        is_our_format = results["format"] == FORMAT_VERSION and "summary" in results
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # any other file of that name
        return False
    return is_our_format and all(path.name in expected_names and path.is_file() for path in directory.iterdir())


def _serialize_results(datasets: Sequence[DatasetEvaluation]) -> dict[str, object]:
    inputs = [
        {
            "name": dataset.name,
            "partial": dataset.incomplete_reason,
            "methods": {
                method: {**result.metrics, "weakest_frames": result.weakest_frames}
                for method, result in dataset.results.items()
            },
        }
        for dataset in datasets
    ]
    return {"format": FORMAT_VERSION, "summary": summarize_metrics(datasets), "inputs": inputs}


def _choose_trajectory_name(dataset_name: str, method: str, used_names: Container[str]) -> str:
    stem = re.sub(r"[^\w.=-]+", "_", f"{dataset_name}-{method}")[-MAX_STEM_CHARACTERS:]
    stem = stem.encode()[-MAX_STEM_BYTES:].decode(errors="ignore")
    while f"{stem}.tum" in used_names:
        stem += "+"
    return f"{stem}.tum"
