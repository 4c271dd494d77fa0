"""`superpoint eval`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from superpoint_ros.cli import options
from superpoint_ros.cli.arguments import SensorArguments, load_ground_truth, open_input_source, with_sensor_arguments
from superpoint_ros.cli.signals import Interrupted
from superpoint_ros.settings.odometry import OdometrySettings

COMPARE_HELP = (
    "orb, sift, klt or a model, settings like profile=A65V1,ratio=0.8, or both, like orb,max_tracks=150. Repeatable. "
    "Default: the model, orb, sift and klt."
)


@options.with_settings(options.FRONT_END_SETTINGS + options.ODOMETRY_SETTINGS)
@with_sensor_arguments
def evaluate(
    paths: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="HPatches-style directories, sequences, bags or videos.")
    ],
    settings: options.CommandSettings,
    sensors: SensorArguments,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A directory for the JSON, the report and trajectories.")
    ] = Path("evaluation"),
    compare: Annotated[list[str] | None, typer.Option("--compare", "-c", help=COMPARE_HELP)] = None,
    topic: options.Topic = "",
    camera: options.CameraFile = None,
    ground_truth: Annotated[
        str, typer.Option(help="Camera poses: a TUM, EuRoC or KITTI file, or a topic of the bag.")
    ] = "",
    body_from_camera: Annotated[
        str, typer.Option(help="A 4×4 matrix file, if the poses are those of a body that carries the camera.")
    ] = "",
    force: options.Force = False,
) -> None:
    """Compare models and settings with each other, and with ORB, SIFT and KLT."""
    import cv2

    from superpoint_ros.cli import terminal
    from superpoint_ros.evaluation import result_files, runner, tables
    from superpoint_ros.evaluation.homography import find_scenes
    from superpoint_ros.evaluation.methods import BASELINES, create_method
    from superpoint_ros.io.atomic_output import AtomicOutput, Destination
    from superpoint_ros.offline.stages import RigCalibration

    cv2.setNumThreads(settings.extractor.threads)  # so that the times are comparable
    groups = settings.extractor, settings.matcher, settings.get_group(OdometrySettings)
    methods = [create_method(text, *groups) for text in dict.fromkeys(compare or [groups[0].model, *BASELINES])]
    inputs = [
        *paths,
        *settings.files,
        *(Path(name) for name in (ground_truth, body_from_camera) if Path(name).is_file()),
    ]
    datasets = []
    with ExitStack() as resources:
        for path in (found for argument in paths for found in runner.find_inputs(argument)):
            data: runner.Recording | list[Path] = find_scenes(path)
            if not data:
                source = resources.enter_context(
                    open_input_source(path, topic, settings, camera=camera, sensors=sensors)
                )
                terminal.print_source_notes(source)
                poses = load_ground_truth(source, ground_truth, body_from_camera)
                data = runner.Recording(source, RigCalibration.from_source(source), poses)
                inputs += source.list_files()
            datasets.append(runner.DatasetEvaluation(path.resolve().name, data))
        destination = Destination(output, force, inputs, is_earlier_output=result_files.is_result_directory)
        staged = resources.enter_context(AtomicOutput(destination))
        step_count = sum(dataset.count_steps(method) for dataset in datasets for method in methods)
        try:
            with terminal.show_progress("Evaluating", step_count) as advance:
                runner.evaluate_datasets(datasets, methods, advance)
        except Interrupted:
            if not (datasets := [dataset for dataset in datasets if dataset.results]):
                raise
            datasets[-1].incomplete_reason = "interrupted before the remaining methods and inputs"
            datasets[-1].reached_end = False
        result_files.write_results(staged, datasets)
        saved_path = staged.commit(complete=all(dataset.reached_end for dataset in datasets))

    for dataset in datasets:
        terminal.print_table(dataset.name, tables.format_dataset_table(dataset))
    if len(datasets) > 1:
        terminal.print_table("All inputs", tables.format_table(tables.summarize_metrics(datasets)))
    terminal.print_notes(*dict.fromkeys(map(tables.get_dataset_note, datasets)))
    print(f"The report is {saved_path / result_files.REPORT_FILE}")
    reasons = [f"{dataset.name}: {dataset.incomplete_reason}" for dataset in datasets if dataset.incomplete_reason]
    terminal.exit_if_partial("the evaluation", "; ".join(reasons))
