"""`superpoint models`."""

import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from superpoint_ros.cli import options
from superpoint_ros.errors import ModelError, require_extra

app = typer.Typer(help="List, describe, download and import models.")


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_models()


@app.command("list")
def list_models() -> None:
    """The bundled models, and the published ones that can be downloaded."""
    from superpoint_ros.cli import terminal
    from superpoint_ros.models import registry
    from superpoint_ros.models.downloads import PUBLISHED

    aliases = {name: f" ({alias})" for alias, name in registry.ALIASES.items()}
    rows = [[name + aliases.get(name, ""), "bundled", "Apache-2.0"] for name in registry.list_bundled_models()]
    for name, weights in PUBLISHED.items():
        rows.append(
            [name, "downloaded" if registry.get_download_path(name).is_file() else "not downloaded", weights.licence]
        )
    terminal.print_table("Models", [["name", "state", "licence"], *rows])


@app.command("describe")
def describe_model(
    model: Annotated[str, typer.Argument(help="A model's name, or an ONNX file.")] = "default",
    size: options.Size = "640x480",
) -> None:
    """Print a model's metadata, and each layer's arithmetic and measured time on one thread."""
    from superpoint_ros.cli import arguments, terminal
    from superpoint_ros.models.model import Model
    from superpoint_ros.models.profiling import measure_layers

    network = Model(model)
    for name, value in {
        "file": network.path,
        "descriptor_size": network.descriptor_size,
        **asdict(network.metadata),
    }.items():
        print(f"{name}: {value}")
    width, height = network.fixed_size or arguments.parse_size(size)
    layers = measure_layers(network, width, height)
    rows = [[layer.name, layer.shape, f"{layer.macs / 1e9:.3f}", f"{layer.ms:.2f}"] for layer in layers]
    total = [
        "total",
        "",
        f"{sum(layer.macs for layer in layers) / 1e9:.3f}",
        f"{sum(layer.ms for layer in layers):.2f}",
    ]
    terminal.print_table(f"\nAt {width}×{height}", [["layer", "filters", "G multiply-accumulates", "ms"], *rows, total])


@app.command("import")
def import_model(
    checkpoint: Annotated[Path, typer.Argument(help="rpautrat's, Magic Leap's, Hugging Face's or Pruna's weights.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file.")],
    force: options.Force = False,
) -> None:
    """Convert a checkpoint to an ONNX file with metadata."""
    from superpoint_ros.io.atomic_output import AtomicOutput, Destination
    from superpoint_ros.models.registry import FLOAT_SUFFIX

    with require_extra("train"):
        from superpoint_ros.training.convert.checkpoint_import import import_checkpoint

    destination = Destination(output, force, inputs=[checkpoint], side_files=[output.with_suffix(FLOAT_SUFFIX)])
    with AtomicOutput(destination) as staging:
        import_checkpoint(checkpoint, staging.path)
        staging.commit()
    print(f"Saved {output}")


@app.command("download")
def download_model(
    name: Annotated[str, typer.Argument(help="As `superpoint models` lists it.")],
    accept_licence: Annotated[
        bool, typer.Option("--accept-licence", help="Agree to non-commercial terms without being asked.")
    ] = False,
    mirror: Annotated[str, typer.Option(help="A server with the same paths as the publisher's.")] = "",
) -> None:
    """Download and import published weights. `model: NAME` then finds them."""
    from superpoint_ros.io.atomic_output import AtomicOutput, Destination
    from superpoint_ros.models import downloads, registry

    with require_extra("train"):
        from superpoint_ros.training.convert.checkpoint_import import import_checkpoint

    if (weights := downloads.PUBLISHED.get(name)) is None:
        raise ModelError(f"there is no download '{name}': there are {', '.join(downloads.PUBLISHED)}")
    if not registry.get_download_path(name).is_file():
        terms = f"The licence of {name} is: {weights.licence}."
        if not (
            weights.commercial_use or accept_licence or (sys.stdin.isatty() and typer.confirm(f"{terms} Accept it?"))
        ):
            raise ModelError(f"nothing was downloaded. {terms} To agree, pass --accept-licence")
        destination = Destination(registry.get_download_path(name), force=True)
        with tempfile.TemporaryDirectory() as directory, AtomicOutput(destination) as staging:
            checkpoint = downloads.fetch_weights(weights, Path(directory), mirror or downloads.DEFAULT_BASE_URL)
            import_checkpoint(checkpoint, staging.path, weights.licence)
            staging.commit()
    print(f"{name} is at {registry.get_download_path(name)}")
