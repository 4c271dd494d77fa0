"""Correct matches between a frame and a degraded copy of it, for each model and for ORB."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
from common import make_argument_parser

from superpoint_ros.cli.terminal import print_table
from superpoint_ros.evaluation.methods import DescriptorMethod, create_method
from superpoint_ros.evaluation.metrics import match_mutual_neighbors
from superpoint_ros.images import GrayImage
from superpoint_ros.io.sources.loading import load_first_frames

Degradation = Callable[[GrayImage], GrayImage]

MAX_ERROR = 3  # pixels
BASE_ROLL = 3  # degrees in every copy, so that no keypoint repeats only because its pixels are unchanged
rng = np.random.default_rng(0)


def apply_exposure(gain: float, noise_std: float, image: GrayImage) -> GrayImage:
    return np.clip(rng.normal(image * float(gain), noise_std), 0, 255).round().astype(np.uint8)


def apply_motion_blur(length: int, image: GrayImage) -> GrayImage:
    return cv2.blur(image, (length, 1))


def add_hot_pixels(image: GrayImage) -> GrayImage:
    return np.where(rng.random(image.shape) < 0.001, np.uint8(255), image)


def add_fisheye_rim(image: GrayImage) -> GrayImage:
    height, width = image.shape
    return image * cv2.circle(np.zeros_like(image), (width // 2, height // 2), width * 2 // 5, 1, cv2.FILLED)


def iter_cases() -> Iterator[tuple[str, float, Degradation]]:
    yield "unchanged", BASE_ROLL, np.copy
    for gain, noise_std in ((0.25, 2), (0.1, 3)):
        yield f"light ×{gain}, noise σ {noise_std}", BASE_ROLL, partial(apply_exposure, gain, noise_std)
    for length in (7, 15):
        yield f"motion blur {length} px", BASE_ROLL, partial(apply_motion_blur, length)
    yield "exposure ×3, clipped", BASE_ROLL, partial(apply_exposure, 3, 0)
    yield "0.1% hot pixels", BASE_ROLL, add_hot_pixels
    yield "fisheye rim", BASE_ROLL, add_fisheye_rim
    for roll in (15, 30, 45, 60, 90):
        yield f"roll {roll}°", roll, np.copy


def count_correct_matches(method: DescriptorMethod, frame: GrayImage, roll: float, degrade: Degradation) -> int:
    height, width = frame.shape
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), roll, 1)
    degraded = degrade(cv2.warpAffine(frame, warp, (width, height)))
    points0, points1 = match_mutual_neighbors(method.extract_image(frame), method.extract_image(degraded))
    return int((np.linalg.norm(points0 @ warp[:, :2].T + warp[:, 2] - points1, axis=1) <= MAX_ERROR).sum())


parser = make_argument_parser(__doc__)
parser.add_argument("--methods", nargs="+", default=["default", "tiny", "orb"])
arguments = parser.parse_args()
frames, methods = load_first_frames(arguments.input, "", 160)[::16], [*map(create_method, arguments.methods)]
rows = [
    [name, *(f"{np.mean([count_correct_matches(method, frame, *case) for frame in frames]):.0f}" for method in methods)]
    for name, *case in iter_cases()
]
covered_lens = apply_exposure(0.05, 3, np.full((480, 640), 255, np.uint8))
rows.append(["covered lens: keypoints", *(str(len(method.extract_image(covered_lens))) for method in methods)])
print_table("Correct matches, of at most 1024", [["", *arguments.methods], *rows])
