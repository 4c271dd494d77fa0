"""`superpoint compress`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from superpoint_ros.cli import options
from superpoint_ros.errors import SettingError, require_extra

EXIT_FAILED_CHECKS = 4
REPORT_SUFFIX, OVERLAY_SUFFIX = ".report.json", ".overlay.png"


def compress(
    model: Annotated[str, typer.Argument(help="The teacher: a model's name, an ONNX file or a checkpoint.")],
    images: Annotated[Path, typer.Option(help="Your camera's frames: anything that `extract` reads.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file. The report goes beside it.")],
    minutes: Annotated[
        float, typer.Option(min=0.001, max=1e6, help="Minutes of distillation. The other stages add a few.")
    ] = 30,
    widths: Annotated[
        str, typer.Option(help="pruned, pruned-light, or the first layers' widths, like 16,16,24,32,64.")
    ] = "",
    speed_up: Annotated[
        float, typer.Option(min=0, help="Prune until this much faster here. Without --widths: 7.", show_default=False)
    ] = 0,
    stages: Annotated[str, typer.Option(help="Which stages to run.")] = "prune,distill,quantize",
    student: Annotated[str, typer.Option(help="With --stages distill: a model that was pruned earlier.")] = "",
    topic: options.Topic = "",
    threads: options.TrainingThreads = 1,
    force: options.Force = False,
) -> None:
    """Make a model faster on your camera's frames: prune, distill, quantize, check. Run it again to resume."""
    from superpoint_ros.cli import arguments, model_output, terminal
    from superpoint_ros.models.model import Model
    from superpoint_ros.models.registry import FLOAT_SUFFIX, find_model
    from superpoint_ros.offline.visualization import encode_image
    from superpoint_ros.training.data.recordings import sample_frames

    with require_extra("train"):
        from superpoint_ros.training.compress import STAGES, Compression, CompressionConfig
        from superpoint_ros.training.convert.checkpoint_import import import_checkpoint
        from superpoint_ros.training.engine.checkpoint import CHECKPOINT_SUFFIX
        from superpoint_ros.training.networks.pruning import parse_widths

    stage_names = tuple(stages.replace(",", " ").split())
    if not stage_names or set(stage_names) - set(STAGES):
        raise SettingError(f"--stages takes some of {', '.join(STAGES)}, not {stages!r}")
    if (widths and "prune" not in stage_names) or (student and ("distill" not in stage_names or widths)):
        raise SettingError("--widths needs the stage prune; --student needs the stage distill, and no --widths")
    config = CompressionConfig(stage_names, parse_widths(widths), speed_up, minutes, student, threads)
    teacher_path = find_model(model, prefer_float=True)
    with arguments.open_input_source(images, topic) as source:
        inputs = [teacher_path, images, *source.list_files(), *([find_model(student)] if student else [])]
    destination = model_output.check_model_destination(
        output, force, inputs, [FLOAT_SUFFIX, REPORT_SUFFIX, OVERLAY_SUFFIX]
    )

    with tempfile.TemporaryDirectory() as directory:
        if teacher_path.suffix != ".onnx":
            import_checkpoint(teacher_path, teacher_path := Path(directory, "teacher.onnx"))
        teacher = Model(str(teacher_path), threads=threads)
        with arguments.open_input_source(images, topic) as source:
            frames, validation_frames = sample_frames(source, teacher.fixed_size)
        checkpoint_path, log = output.with_suffix(CHECKPOINT_SUFFIX), lambda text: print(text, file=sys.stderr)
        with terminal.show_training_progress("Compressing") as on_step:
            result = Compression(teacher, frames, validation_frames, config, checkpoint_path, log).run(on_step)

    report = {"passed": not result.failures, "failures": result.failures, **result.metrics}
    contents = {
        ".onnx": result.model.SerializeToString(),
        REPORT_SUFFIX: json.dumps(report, indent=2).encode(),
        OVERLAY_SUFFIX: encode_image(".png", result.overlay),
    }
    if result.float_model:
        contents[FLOAT_SUFFIX] = result.float_model.SerializeToString()
    model_output.write_model_files(destination, contents)
    rows = [
        [name, f"{value:.3f}" if isinstance(value, float) else str(value)] for name, value in result.metrics.items()
    ]
    terminal.print_table(f"On {len(validation_frames)} held-out frames", [["metric", "value"], *rows])
    if result.failures:
        print(f"error: {output} was saved, but fails its checks: {'; '.join(result.failures)}", file=sys.stderr)
        raise typer.Exit(EXIT_FAILED_CHECKS)
    print(f"Saved {output}, which passes its checks.")
