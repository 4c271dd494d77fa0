"""The count, length, coverage and outlier ratio of the tracks that max_tracks selects, beside KLT's."""

import argparse
from pathlib import Path

import numpy as np

from superpoint_ros.evaluation.methods import create_method
from superpoint_ros.io.sources import open_source
from superpoint_ros.io.sources.loading import LoadStatistics, load_frames
from superpoint_ros.offline.stages import RigCalibration
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.settings.matcher import MatcherSettings

WINDOW_LENGTH = 8  # observations that are triangulated together
MAX_REPROJECTION_ERROR = 3.0  # pixels
COVERAGE_GRID = np.array([8, 6])


def compute_reprojection_error(rays: np.ndarray, poses: np.ndarray) -> float:
    """Triangulate [N, 3] `rays` from [N, 4, 4] true camera poses, and return the largest normalized error."""
    projections, points = (np.linalg.inv(poses) @ poses[0])[:, :3], rays[:, :2] / rays[:, 2:]
    equations = points[:, :, None] * projections[:, 2:] - projections[:, :2]
    projected = projections @ np.linalg.svd(equations.reshape(-1, 4))[2][-1]
    return float(np.linalg.norm(projected[:, :2] / projected[:, 2:] - points, axis=1).max())


def evaluate_method(path: Path, name: str, max_tracks: int) -> str:
    source = open_source(path)
    camera, ground_truth = source.load_camera(), source.load_ground_truth()
    poses = np.array([ground_truth.interpolate_pose(stamp) for stamp in source.stamps])
    method = create_method(name, ExtractorSettings(), MatcherSettings(max_tracks=max_tracks))
    track_frame = method.create_tracker(RigCalibration(camera))
    observations: dict[tuple[int, int], list[np.ndarray]] = {}  # by first frame and id
    first_frames: dict[int, int] = {}
    counts, coverages = [], []
    for index, loaded in enumerate(load_frames(source.iter_frames(), LoadStatistics())):
        tracks = track_frame(loaded).tracks
        rows = np.flatnonzero(tracks.gaps == 1)
        first_frames = {track_id: first_frames.get(track_id, index - 1) for track_id in tracks.ids[rows].tolist()}
        for row, (track_id, first_frame) in zip(rows, first_frames.items(), strict=True):
            observations.setdefault((first_frame, track_id), [tracks.previous[row]]).append(tracks.positions[row])
        cells = (tracks.positions[rows] * COVERAGE_GRID / loaded.image.shape[::-1]).astype(int)
        counts.append(len(rows))
        coverages.append(len(np.unique(cells, axis=0)) / COVERAGE_GRID.prod())
    errors = [
        compute_reprojection_error(
            camera.compute_rays(np.array(pixels[start : start + WINDOW_LENGTH])),
            poses[first_frame + start :][:WINDOW_LENGTH],
        )
        for (first_frame, _), pixels in observations.items()
        for start in range(0, len(pixels) - WINDOW_LENGTH + 1, WINDOW_LENGTH)
    ]
    return (
        f"{np.mean(counts[1:]):.0f} tracks per frame, length {np.mean([*map(len, observations.values())]):.1f}, "
        f"coverage {np.mean(coverages[1:]):.2f}, "
        f"outliers {np.mean(np.array(errors) * camera.focal > MAX_REPROJECTION_ERROR):.3f}"
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sequences", type=Path, nargs="+", help="each with a calibration and ground truth")
parser.add_argument("--methods", nargs="+", default=["default", "klt"], help="as for `superpoint eval -c`")
parser.add_argument("--max-tracks", type=int, default=150)
arguments = parser.parse_args()
for sequence in arguments.sequences:
    for method_name in arguments.methods:
        print(f"{sequence.name}, {method_name}: {evaluate_method(sequence, method_name, arguments.max_tracks)}")
