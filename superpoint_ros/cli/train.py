"""`superpoint train`."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from superpoint_ros.cli import options
from superpoint_ros.errors import require_extra


def train(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The INT8 model. A float model and a checkpoint are written beside it."),
    ] = Path("model.onnx"),
    model: Annotated[
        str | None, typer.Option(help="The bundled model whose recipe to use. A resumed run keeps its own.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="Fine-tune the bundled model on these frames: anything that `extract` reads.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Overrides the recipe's step count.")] = None,
    pairs: Annotated[int | None, typer.Option(min=1, help="Overrides the recipe's view pairs per batch.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Overrides the recipe's seed.")] = None,
    topic: options.Topic = "",
    threads: options.TrainingThreads = 1,
    force: options.Force = False,
) -> None:
    """Train a model on generated scenes, quantize it and export it. Run it again to resume."""
    from superpoint_ros.cli import arguments, model_output, terminal
    from superpoint_ros.models.registry import FLOAT_SUFFIX
    from superpoint_ros.training.data.recordings import sample_frames

    with require_extra("train"):
        from superpoint_ros.training import train as training
        from superpoint_ros.training.engine.checkpoint import CHECKPOINT_SUFFIX

    destination = model_output.check_model_destination(output, force, [images] if images else [], [FLOAT_SUFFIX])
    checkpoint_path = output.with_suffix(CHECKPOINT_SUFFIX)
    recipe, start_model = training.resolve_recipe_and_weights(model, checkpoint_path, fine_tuning=images is not None)
    recipe = replace(
        recipe, steps=steps or recipe.steps, pairs=pairs or recipe.pairs, seed=recipe.seed if seed is None else seed
    )
    frames = []
    if images:
        with arguments.open_input_source(images, topic) as source:
            frames = list(chain(*sample_frames(source, None)))
    with terminal.show_training_progress("Training") as on_step:
        int8_model, float_model = training.train(recipe, checkpoint_path, threads, on_step, start_model, frames)
    contents = {".onnx": int8_model.SerializeToString(), FLOAT_SUFFIX: float_model.SerializeToString()}
    model_output.write_model_files(destination, contents)
    print(f"Saved {output}")
