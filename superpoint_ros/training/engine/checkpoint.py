"""The checkpoint from which an interrupted run resumes."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import torch
from torch import nn

from superpoint_ros.errors import InputError
from superpoint_ros.io.atomic_output import Destination, write_file

CHECKPOINT_FORMAT = 1
CHECKPOINT_SUFFIX = ".checkpoint"

Stateful = nn.Module | torch.optim.Optimizer


class _Content(TypedDict):
    format: int
    identity: dict[str, object]  # the run configuration
    step: int
    seconds: float
    states: list[dict[str, object]]


def _load_content(path: Path) -> _Content:
    try:
        content: _Content = torch.load(path, map_location="cpu", weights_only=True)
        version = content["format"]
    except Exception as error:  # the archive reader, the unpickler and the lookup raise unrelated types
        raise InputError(f"{path} is not a superpoint_ros checkpoint: move it to start a new run") from error
    if version != CHECKPOINT_FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads format {CHECKPOINT_FORMAT}: upgrade")
    return content


def load_run_config(path: Path) -> dict[str, object]:
    """Return the run configuration in the checkpoint at `path`; empty if there is no such file."""
    return _load_content(path)["identity"] if path.exists() else {}


@dataclass(frozen=True)
class Checkpoint:
    """The file at `path`. One that was written under another `run_config` is neither resumed nor overwritten."""

    path: Path
    run_config: Mapping[str, object]
    defaults: Mapping[str, object] = field(default_factory=dict)  # for entries that an older file lacks

    def restore(self, parts: Sequence[Stateful]) -> tuple[int, float]:
        """Load the state of `parts`, if the file exists. Return the steps and seconds already spent."""
        if not self.path.exists():
            return 0, 0.0
        content = _load_content(self.path)
        for name in sorted(content["identity"].keys() | self.run_config.keys()):
            if (saved := content["identity"].get(name, self.defaults.get(name))) != (
                current := self.run_config.get(name)
            ):
                raise InputError(
                    f"cannot resume {self.path}: {name} is {saved} in the checkpoint and {current} in this run; "
                    "use the same value or delete the checkpoint"
                )
        for part, state in zip(parts, content["states"], strict=True):
            part.load_state_dict(state)
        return content["step"], content["seconds"]

    def save(self, parts: Sequence[Stateful], step: int, seconds: float) -> None:
        """Replace the file atomically with the state of `parts` after `step` steps."""
        states = [part.state_dict() for part in parts]
        content = _Content(
            format=CHECKPOINT_FORMAT, identity=dict(self.run_config), step=step, seconds=seconds, states=states
        )
        buffer = io.BytesIO()
        torch.save(content, buffer)
        write_file(Destination(self.path, force=True), buffer.getvalue())
