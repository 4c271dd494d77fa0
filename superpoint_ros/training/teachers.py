"""Frozen models that provide distillation targets."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from superpoint_ros.core.profiles import CELL
from superpoint_ros.models.model import Model
from superpoint_ros.models.registry import find_model
from superpoint_ros.training.convert.onnx_import import read_convolutions
from superpoint_ros.training.engine.device import move_to_device, run_mixed_precision
from superpoint_ros.training.networks.compact import CompactSuperPoint, normalize_images
from superpoint_ros.training.objectives.distillation import Outputs
from superpoint_ros.training.recipe import RECIPES


def load_float_model(name: str) -> Model:
    """Open the float form of the bundled model `name`."""
    return Model(str(find_model(name, prefer_float=True)))


def load_bundled_network(name: str) -> CompactSuperPoint:
    """Rebuild the bundled model `name` in PyTorch, with folded batch norms."""
    network = CompactSuperPoint(RECIPES[name].get_architecture(), RECIPES[name].descriptor_size)
    network.load_exported(read_convolutions(load_float_model(name)))
    return network


class Teacher(Protocol):
    def predict(self, images: Tensor) -> Outputs:
        """Return the logits and descriptor grids for [N, H, W] gray levels, on the device of `images`."""


class OnnxTeacher:
    """Any `model`, run by ONNX Runtime one image at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, images: Tensor) -> Outputs:
        row_count, column_count = images.shape[1] // CELL, images.shape[2] // CELL
        heads = zip(*map(self._model.run_dequantized, images.byte().cpu().numpy()), strict=True)
        logits, grids = (
            torch.from_numpy(np.stack(head)[:, :row_count, :column_count]).permute(0, 3, 1, 2).to(images.device)
            for head in heads
        )
        return logits, grids


class BundledTeacher:
    """The bundled model `name`, run by PyTorch on the training device, where a CUDA graph can capture it."""

    def __init__(self, name: str) -> None:
        self.metadata = load_float_model(name).metadata
        self._network = load_bundled_network(name)
        move_to_device(self._network)

    @torch.no_grad()
    def predict(self, images: Tensor) -> Outputs:
        return run_mixed_precision(self._network, normalize_images(images, self.metadata))
