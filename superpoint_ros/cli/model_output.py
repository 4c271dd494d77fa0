"""The files that `train` and `compress` write."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from superpoint_ros.errors import OutputError
from superpoint_ros.io.atomic_output import AtomicOutput, Destination


def check_model_destination(
    output: Path, force: bool, inputs: Sequence[Path], side_suffixes: Sequence[str]
) -> Destination:
    """Return the destination of the model `output` and its side files, or raise OutputError if it is not writable."""
    if output.suffix != ".onnx":
        raise OutputError(f"the output must end in .onnx, not {output.suffix!r}")
    destination = Destination(output, force, inputs, [output.with_suffix(suffix) for suffix in side_suffixes])
    AtomicOutput(destination).close()  # fails now, and not after hours of training
    return destination


def write_model_files(destination: Destination, contents_by_suffix: Mapping[str, bytes]) -> None:
    """Replace the model and all its side files at once."""
    with AtomicOutput(destination) as output:
        for suffix, content in contents_by_suffix.items():
            output.path.with_suffix(suffix).write_bytes(content)
        output.commit()
