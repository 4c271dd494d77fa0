"""Summarizes results, and formats them for the terminal and the report."""

from collections.abc import Mapping, Sequence

from superpoint_ros.evaluation.metrics import Metrics, compute_mean
from superpoint_ros.evaluation.runner import DatasetEvaluation

OVERALL_METRICS = ("match", "mma3", "homog", "pose")
SUMMARY_METRICS = (*OVERALL_METRICS, "ate_rmse_m", "drift_percent", "inlier_ratio", "ms")
HEADINGS = {"coverage": "grid_coverage"}  # `compress` reports another metric as coverage
SCALED_ODOMETRY_NOTE = (
    "odometry_rmse_m takes its first pose and all its step lengths from the ground truth. "
    "With --stereo or --depth, ate_rmse_m is the error of a trajectory that takes nothing from it."
)


def summarize_metrics(datasets: Sequence[DatasetEvaluation]) -> dict[str, Metrics]:
    """Return, for each method, the mean of each of SUMMARY_METRICS over the inputs that have it, and `overall`."""
    summary: dict[str, Metrics] = {}
    for method in dict.fromkeys(method for dataset in datasets for method in dataset.results):
        rows = [dataset.results[method].metrics for dataset in datasets if method in dataset.results]
        means: dict[str, float] = {}
        for name in SUMMARY_METRICS:
            if (mean := compute_mean(value for row in rows if (value := row.get(name)) is not None)) is not None:
                means[name] = mean
        parts = [means[name] for name in OVERALL_METRICS if name in means]
        overall = {"overall": compute_mean(parts)} if len(parts) == len(OVERALL_METRICS) else {}
        summary[method] = {**overall, **means}
    return summary


def format_table(rows: Mapping[str, Metrics]) -> list[list[str]]:
    """Return a row of headings, and a row of text for each method in `rows`."""
    names = list(dict.fromkeys(name for metrics in rows.values() for name in metrics))
    headings = ["method", *(HEADINGS.get(name, name) for name in names)]
    return [headings, *([method, *(_format_value(row.get(name)) for name in names)] for method, row in rows.items())]


def format_dataset_table(dataset: DatasetEvaluation) -> list[list[str]]:
    """Return the table of one input."""
    return format_table({method: result.metrics for method, result in dataset.results.items()})


def get_dataset_note(dataset: DatasetEvaluation) -> str:
    """Return what a reader of the input's table must know, or an empty string."""
    uses_true_scale = any("odometry_rmse_m" in result.metrics for result in dataset.results.values())
    return SCALED_ODOMETRY_NOTE if uses_true_scale else ""


def _format_value(value: float | None) -> str:
    if value is None:
        return "n/a"
    return str(value) if isinstance(value, int) else f"{value:.{3 if value < 5 else 1}f}"
