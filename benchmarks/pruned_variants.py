"""The variants of PrunaSuperPoint's table beside their original, on the frames that `compress` holds out."""

import argparse
from pathlib import Path

import cv2

from superpoint_ros.bench.timing import time_against_orb
from superpoint_ros.cli.terminal import print_table
from superpoint_ros.evaluation.agreement import ModelPredictions, compute_agreement
from superpoint_ros.io.sources import open_source
from superpoint_ros.models.model import Model
from superpoint_ros.training.data.recordings import sample_frames

parser = argparse.ArgumentParser(description=__doc__)
for name in ("input", "original", "light", "pruned", "compressed"):
    parser.add_argument(name)
arguments = parser.parse_args()
cv2.setNumThreads(1)
held_out = sample_frames(open_source(Path(arguments.input)), None)[1]
timing_frames = [cv2.resize(held_out[0], (640, 480))]
reference = ModelPredictions(Model(arguments.original), held_out)


def make_row(name: str, file: str, **params: int) -> list[str]:
    model = Model(file)
    metrics = compute_agreement(reference, ModelPredictions(model, held_out, **params))
    ms = time_against_orb(
        name, lambda: ModelPredictions(model, timing_frames, **params).features, timing_frames, 1024
    ).ms
    counts = (f"{metrics[key]:.0f}" for key in ("keypoints", "coverage", "identical"))
    return [name, *counts, f"{metrics['descriptor_l2']:.3f}", f"{ms:.0f}"]


rows = [
    make_row("original", arguments.original),
    make_row("original-topk", arguments.original, topk_chunks=32),
    make_row("pruned-light", arguments.light, topk_chunks=32),
    make_row("pruned", arguments.pruned, topk_chunks=32),
    make_row("pruned-noref", arguments.pruned, topk_chunks=32, nms_refinement_rounds=0),
    make_row("compress, by default", arguments.compressed),
]
print_table("Against the original", [["", "its keypoints", "coverage", "identical", "descriptor L2", "ms"], *rows])
