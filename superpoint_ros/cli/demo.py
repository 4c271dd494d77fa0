"""The `demo` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from superpoint_ros.cli import options

if TYPE_CHECKING:
    from superpoint_ros.images import BgrImage

FRAME_COUNT = 120
KEYPOINTS_IMAGE = Path("superpoint_demo.png")
ODOMETRY_IMAGE = Path("superpoint_demo_odometry.png")


def demo(path: options.OptionalInput = None, topic: options.Topic = "") -> None:
    """Run the nodes over DDS, and save images of the keypoints and, without an input, of an estimated path."""
    _show_keypoints(path, topic)
    if path is None:
        _show_odometry()


def _show_keypoints(path: Path | None, topic: str) -> None:
    import numpy as np

    from superpoint_ros import drawing
    from superpoint_ros.harness import demo_runs
    from superpoint_ros.io.sources.loading import load_first_frames

    frames = load_first_frames(path, topic, FRAME_COUNT)
    if find_spec("rclpy"):
        print(f"Publishing {len(frames)} frames to superpoint_node at {demo_runs.RATE:g} Hz, over DDS on localhost.")
        run = demo_runs.extract_with_node(frames)
    else:
        print("rclpy is not installed, so the frames go through the Python API.")
        run = demo_runs.extract_with_api(frames)
    median, p99 = 1000 * np.percentile(run.latencies, [50, 99])
    print(f"Processed {len(run.latencies)} of {len(frames)} frames, at {len(run.latencies) / run.seconds:.1f} Hz.")
    print(f"Latency: {median:.1f} ms at the median, {p99:.1f} ms at p99.")
    image = drawing.draw_keypoints(drawing.make_canvas(run.last_image), run.last_features.keypoints)
    print(f"The last frame's {len(run.last_features)} keypoints are in {_save_image(KEYPOINTS_IMAGE, image)}")


def _show_odometry() -> None:
    import numpy as np

    from superpoint_ros.evaluation.metrics import compute_rms_distance
    from superpoint_ros.harness import demo_runs
    from superpoint_ros.odometry.drawing import draw_paths
    from superpoint_ros.scenes import generate_rgbd_sequence

    sequence = generate_rgbd_sequence(FRAME_COUNT)
    frames = [sequence.render(index) for index in range(len(sequence))]
    if find_spec("rclpy"):
        print(f"\nPublishing {len(frames)} frames of a generated RGB-D scene to all three nodes.")
        estimates = demo_runs.estimate_path_with_nodes(frames, sequence.camera)
    else:
        print(f"\nRunning the odometry on {len(frames)} frames of a generated RGB-D scene.")
        estimates = demo_runs.estimate_path_with_api(frames, sequence.camera)
    origin, true_positions = sequence.poses[min(estimates)], sequence.poses[:, :3, 3]
    positions = np.array(list(estimates.values())) @ origin[:3, :3].T + origin[:3, 3]
    error = compute_rms_distance(positions, true_positions[list(estimates)])
    length = np.linalg.norm(np.diff(true_positions, axis=0), axis=1).sum()
    print(f"{len(estimates)} poses, with an RMS error of {1000 * error:.1f} mm over a path of {length:.1f} m.")
    image = draw_paths(frames[0][0], positions, true_positions)
    print(f"The estimated and the true path are in {_save_image(ODOMETRY_IMAGE, image)}")


def _save_image(path: Path, image: "BgrImage") -> Path:
    """Write `image` to `path` or, if that exists, to a numbered sibling. Return the path that was written."""
    from superpoint_ros.io.atomic_output import Destination, write_file
    from superpoint_ros.offline.visualization import encode_image

    return write_file(Destination(path).find_unused_sibling(), encode_image(path.suffix, image))
