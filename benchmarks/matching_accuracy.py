"""Uncalibrated `Matcher.match` at wide baselines, at any roll, and between unrelated images."""

import argparse
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

from superpoint_ros import Extractor, Features, Matcher
from superpoint_ros.evaluation import metrics
from superpoint_ros.geometry.relative_pose import estimate_motion, project_to_image_plane
from superpoint_ros.io.sources import open_source

FRAME_GAPS = (10, 20, 40)
PAIRS_PER_GAP = 20
MIN_BASELINE = 0.1  # meters
MAX_VIEW_ANGLE = 45  # degrees between the optical axes
MAX_POSE_ERROR = 20  # degrees
MAX_PIXEL_ERROR = 3
ROLL_DEGREES = (3, *range(15, 360, 30))  # the reference, then halfway between the steerers' angles


def match_pixels(a: Features, b: Features) -> tuple[np.ndarray, np.ndarray]:
    i, j = Matcher().match(a, b).T
    return a.keypoints[i], b.keypoints[j]


def compute_pose_error(motion: np.ndarray | None, true_motion: np.ndarray) -> float:
    """Return the larger of the errors of the rotation and of the translation's direction, in degrees."""
    if motion is None:
        return np.inf
    difference, direction = motion[:3, :3].T @ true_motion[:3, :3], true_motion[:3, 3]
    cosine = abs(motion[:3, 3] @ direction) / np.linalg.norm(direction)
    return max(metrics.compute_rotation_degrees(difference), metrics.compute_angle_degrees(cosine))


def evaluate_wide_baselines(extractor: Extractor, path: Path) -> str:
    source = open_source(path)
    camera, ground_truth = source.load_camera(), source.load_ground_truth()
    poses = [ground_truth.interpolate_pose(stamp) for stamp in source.stamps]
    features = {index: extractor(frame.load()) for index, frame in enumerate(source.iter_frames()) if index % 2 == 0}
    pose_errors, line_errors = [], []
    for gap in FRAME_GAPS:
        starts = range(0, len(poses) - gap, 2)
        for start in starts[:: max(len(starts) // PAIRS_PER_GAP, 1)]:
            motion = np.linalg.inv(poses[start + gap]) @ poses[start]
            view_angle = metrics.compute_angle_degrees(motion[2, 2])
            if np.linalg.norm(motion[:3, 3]) < MIN_BASELINE or view_angle > MAX_VIEW_ANGLE:
                continue
            points = project_to_image_plane(camera, *match_pixels(features[start], features[start + gap]))
            rays0, rays1 = (np.c_[plane, np.ones(len(plane))] for plane in points)
            lines = np.cross(motion[:3, 3], rays0 @ motion[:3, :3].T)
            line_errors += list(camera.focal * np.abs((lines * rays1).sum(1)) / np.hypot(*lines.T[:2]))
            for permutation in metrics.iter_permutations(*points):
                pose_errors.append(compute_pose_error(estimate_motion(*permutation, camera.focal), motion))
    return (
        f"pose AUC {metrics.compute_error_auc(pose_errors, MAX_POSE_ERROR):.3f}, "
        f"{np.mean(np.less(line_errors, MAX_PIXEL_ERROR)):.3f} of the matches on the true epipolar line"
    )


def count_rolled_matches(extractor: Extractor, image: np.ndarray) -> list[int]:
    """Return the correct matches between the image's largest square and its rotation by each of ROLL_DEGREES."""
    side = min(image.shape)
    square, counts = image[:side, :side], []
    upright = extractor(square)
    for degrees in ROLL_DEGREES:
        affine = cv2.getRotationMatrix2D(((side - 1) / 2, (side - 1) / 2), degrees, 1)
        a, b = match_pixels(upright, extractor(cv2.warpAffine(square, affine, (side, side), flags=cv2.INTER_CUBIC)))
        counts.append(np.sum(np.linalg.norm(a @ affine[:, :2].T + affine[:, 2] - b, axis=1) <= MAX_PIXEL_ERROR))
    return counts


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sequences", type=Path, nargs="+", help="of different places, with calibration and ground truth")
parser.add_argument("--model", default="default")
arguments = parser.parse_args()
model = Extractor(arguments.model)
for sequence in arguments.sequences:
    print(f"{sequence.name}: {evaluate_wide_baselines(model, sequence)}")
images = [next(open_source(sequence).iter_frames()).load() for sequence in arguments.sequences]
reference_count, *rolled_counts = np.sum([count_rolled_matches(model, image) for image in images], axis=0)
print(f"correct matches at the worst roll: {min(rolled_counts) / reference_count:.3f} of those without roll")
false_counts = [len(Matcher().match(a, b)) for a, b in combinations(map(model, images), 2)]
print(f"most matches between different sequences: {max(false_counts, default=0)}")
