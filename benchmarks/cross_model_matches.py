"""Correct matches between one model's features and another's, on scenes with known homographies."""

import argparse
from pathlib import Path

import cv2
import numpy as np

from superpoint_ros import Extractor
from superpoint_ros.cli.terminal import print_table
from superpoint_ros.evaluation.metrics import match_mutual_neighbors

MAX_ERROR = 3  # pixels, after scaling
MAX_SIZE = 640

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scenes", type=Path, help="a directory of scenes, each with 1.png, N.png and H_1_N")
parser.add_argument("--models", nargs="+", default=["tiny", "default", "large"])
arguments = parser.parse_args()
extractors = [Extractor(model, max_size=MAX_SIZE) for model in arguments.models]
homography_paths = sorted(arguments.scenes.glob("*/H_1_*"))
counts = np.zeros((len(extractors), len(extractors)))
for path in homography_paths:
    images = (cv2.imread(str(path.with_name(f"{name}.png"))) for name in path.name.split("_")[1:])
    first, second = ([extractor(image) for extractor in extractors] for image in images)
    homography = np.loadtxt(path)
    for row, column in np.ndindex(counts.shape):
        points0, points1 = match_mutual_neighbors(first[row], second[column])
        errors = np.linalg.norm(cv2.perspectiveTransform(points0[None], homography)[0] - points1, axis=1)
        counts[row, column] += (errors <= MAX_ERROR * second[column].pixel_scale).sum() / len(homography_paths)
rows = [[model, *(f"{count:.0f}" for count in row)] for model, row in zip(arguments.models, counts, strict=True)]
print_table("Mean correct matches; the row's model sees the first image", [["", *arguments.models], *rows])
