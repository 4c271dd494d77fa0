"""Imports published SuperPoint checkpoints as a Vgg. Only tensors are read: no code in a checkpoint runs."""

import pickle
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx
import safetensors.torch
import torch
from torch import Tensor

from superpoint_ros.core.profiles import LOGIT_CHANNELS
from superpoint_ros.errors import ModelError
from superpoint_ros.models.metadata import ModelMetadata
from superpoint_ros.training.convert.legacy_checkpoint import load_legacy_checkpoint
from superpoint_ros.training.convert.onnx_export import export_float, hash_weights
from superpoint_ros.training.networks.vgg import HIDDEN, Vgg, Weights

BATCH_NORM_EPSILON = 1e-3
MAGIC_LEAP_LICENSE = "non-commercial research only, if these are Magic Leap's weights"


class CheckpointFamily(NamedTuple):
    """The conventions of one publisher's checkpoints."""

    layer_names: list[str]  # in Vgg's order, with underscores for dots
    descriptor_grid: str
    license: str


FAMILIES = {
    "Magic Leap": CheckpointFamily(
        [f"conv{block}{half}" for block in "1234PD" for half in "ab"], "lightglue", MAGIC_LEAP_LICENSE
    ),
    "Hugging Face": CheckpointFamily(
        [
            f"{block}_{half}"
            for block in (
                *(f"encoder_conv_blocks_{i}_conv" for i in range(4)),
                "keypoint_decoder_conv_score",
                "descriptor_decoder_conv_descriptor",
            )
            for half in "ab"
        ],
        "lightglue",
        MAGIC_LEAP_LICENSE,
    ),
    "rpautrat or Pruna": CheckpointFamily(
        [
            f"{block}_{half}_conv"
            for block in (*(f"backbone_{i}" for i in range(4)), "detector", "descriptor")
            for half in "01"
        ],
        "centred",
        "MIT if these are rpautrat's weights, Apache-2.0 if Pruna's",
    ),
}


def _flatten_tensors(tree: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in tree.items() if isinstance(tree, dict) else ():
        name = prefix + str(key).replace(".", "_")
        if isinstance(value, Tensor):
            yield name, value.detach().float()
        else:
            yield from _flatten_tensors(value, name + "_")


def _load_checkpoint(path: Path) -> object:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    if zipfile.is_zipfile(path):
        return torch.load(path, map_location="cpu", weights_only=True)
    return load_legacy_checkpoint(path.read_bytes())


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return dict(_flatten_tensors(_load_checkpoint(path)))
    except pickle.UnpicklingError as error:
        reason = "it is not a whole checkpoint, or holds objects that would run code: save its state_dict alone"
        raise ModelError(f"cannot import {path}: {reason}") from error
    except Exception as error:  # each container format raises its own exception types
        raise ModelError(f"cannot import {path}: {str(error) or 'it is empty'}") from error


def _read_layer(tensors: dict[str, Tensor], name: str, is_hidden: bool) -> Weights:
    filters, bias = tensors[f"{name}_weight"], tensors[f"{name}_bias"]
    norm = re.sub("_conv$", "_bn", name)
    if f"{norm}_running_var" not in tensors:
        return Weights(filters, bias)
    scale = tensors[f"{norm}_weight"] / (tensors[f"{norm}_running_var"] + BATCH_NORM_EPSILON).sqrt()
    shift = tensors[f"{norm}_bias"] - tensors[f"{norm}_running_mean"] * scale
    if is_hidden:  # a ReLU precedes the BatchNorm, so it cannot be folded into the convolution
        return Weights(filters, bias, (scale, shift))
    return Weights(filters * scale[:, None, None, None], bias * scale + shift)


def read_checkpoint(path: Path) -> tuple[Vgg, ModelMetadata]:
    """Return the network in a checkpoint, and its metadata. Of a teacher and a student, the narrower is returned."""
    tensors = _read_tensors(path)
    for family_name, family in FAMILIES.items():
        first_key = f"{family.layer_names[0]}_weight"
        if not (prefixes := [key.removesuffix(first_key) for key in tensors if key.endswith(first_key)]):
            continue
        try:
            networks = [
                Vgg([_read_layer(tensors, prefix + name, i in HIDDEN) for i, name in enumerate(family.layer_names)])
                for prefix in prefixes
            ]
            network = min(networks, key=lambda candidate: sum(candidate.widths))
            logits, descriptors = network(torch.rand(1, 1, 16, 16))
        except (KeyError, RuntimeError, ValueError) as error:
            reason = f"a tensor is missing or has the wrong shape: {error}"
            raise ModelError(f"{path} has the layer names of {family_name} weights, but {reason}") from error
        if logits.shape[1] != LOGIT_CHANNELS or not (logits.isfinite().all() and descriptors.isfinite().all()):
            raise ModelError(f"{path} does not give 65 finite logits and a finite descriptor for each cell")
        return network, ModelMetadata(
            f"imported-{hash_weights(network)}",
            family.license,
            descriptor_grid=family.descriptor_grid,
            origin=f"{family_name} checkpoint with widths {list(network.widths)}",
        )
    raise ModelError(
        f"{path} holds none of the known SuperPoint families ({', '.join(FAMILIES)}); it has {list(tensors)[:4]}"
    )


def import_checkpoint(path: Path, output: Path, license_text: str = "") -> None:
    """Convert the checkpoint at `path` to the ONNX file `output`. `license_text` replaces the family's license."""
    network, metadata = read_checkpoint(path)
    onnx.save(export_float(network, replace(metadata, licence=license_text or metadata.licence)), output)
