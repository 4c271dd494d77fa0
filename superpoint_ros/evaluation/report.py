"""Renders one self-contained HTML page of tables, plots and images."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from superpoint_ros.errors import require_extra
from superpoint_ros.evaluation.metrics import Metrics
from superpoint_ros.evaluation.runner import DatasetEvaluation
from superpoint_ros.evaluation.tables import format_dataset_table, format_table, get_dataset_note, summarize_metrics

with require_extra("report"):
    import jinja2
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CURVE_LABELS = {  # title, x axis, y axis
    "corner_error": ("Homography accuracy", "corner error (px)", "fraction of pairs"),
    "pose_error": ("Relative pose accuracy", "pose error (degrees)", "fraction of pairs"),
    "path": ("Metric trajectory", "meters", "meters"),
    "tracks": ("Tracks in each frame", "frame", "tracks"),
}
SCALED_PATH_TITLE = "Trajectory with the ground truth's step lengths"
HEADLINE_METRICS = ("overall", "ate_rmse_m", "pose", "homog", "inlier_ratio")  # the first available one is plotted
MAX_LABEL_LENGTH = 40
STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


class Plot(NamedTuple):
    """A figure of the page. `svg` is in base64."""

    title: str
    svg: str


def render_report(datasets: Sequence[DatasetEvaluation]) -> str:
    """Return the page for `datasets`, each of which has at least one result."""
    summary = summarize_metrics(datasets)
    colors = {method: f"C{index % 10}" for index, method in enumerate(summary)}
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        overview = _plot_accuracy_against_time(summary, colors)
        sections = [
            (dataset, format_dataset_table(dataset), get_dataset_note(dataset), _plot_dataset(dataset, colors))
            for dataset in datasets
        ]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    template = environment.get_template("report.html")
    return template.render(summary=format_table(summary), overview=overview, sections=sections)


def _plot_accuracy_against_time(summary: Mapping[str, Metrics], colors: Mapping[str, str]) -> Plot:
    headline = next(name for name in HEADLINE_METRICS if any(name in row for row in summary.values()))
    axes = _create_axes("Accuracy against time", "milliseconds per frame", headline)
    methods = [method for method, row in summary.items() if headline in row]
    for method in methods:
        milliseconds, value = summary[method]["ms"] or 0, summary[method][headline] or 0
        axes.plot(milliseconds, value, "o", color=colors[method], markersize=9, clip_on=False)
    axes.set_xlim(left=0)
    return _export_plot(axes, methods)


def _plot_dataset(dataset: DatasetEvaluation, colors: Mapping[str, str]) -> list[Plot]:
    plots = []
    for name, (title, x_label, y_label) in CURVE_LABELS.items():
        results = {method: result for method, result in dataset.results.items() if name in result.curves}
        if not results:
            continue
        axes = _create_axes(
            SCALED_PATH_TITLE if name == "path" and get_dataset_note(dataset) else title, x_label, y_label
        )
        labels = list(results)
        for method, result in results.items():
            axes.plot(*result.curves[name], color=colors[method], linewidth=1.3)
        if name == "path":
            axes.set_aspect("equal", adjustable="datalim")
            if true_paths := [
                result.curves["true_path"] for result in results.values() if "true_path" in result.curves
            ]:
                axes.plot(*max(true_paths, key=lambda path: len(path[0])), "k--", linewidth=1)
                labels.append("ground truth")
        else:
            axes.set_ylim(bottom=0)
        plots.append(_export_plot(axes, labels))
    return plots


def _create_axes(title: str, x_label: str, y_label: str) -> Axes:
    return Figure((4.6, 3.2), layout="constrained").add_subplot(title=title, xlabel=x_label, ylabel=y_label)


def _export_plot(axes: Axes, labels: list[str]) -> Plot:
    labels = [label.encode(errors="replace").decode() for label in labels]
    labels = [label if len(label) <= MAX_LABEL_LENGTH else "…" + label[1 - MAX_LABEL_LENGTH :] for label in labels]
    axes.legend(axes.lines, labels)
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return Plot(axes.get_title(), base64.b64encode(file.getvalue()).decode())
