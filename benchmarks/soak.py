"""Measure both nodes' memory through bad frames, size changes, parameter changes and lifecycle cycles."""

import itertools
import random
import time
from contextlib import closing
from dataclasses import replace

from common import load_benchmark_frames, make_argument_parser
from rclpy.publisher import Publisher

from superpoint_ros.bench.processes import get_memory_mb
from superpoint_ros.core import Profile
from superpoint_ros.harness.driver import NodeDriver
from superpoint_ros.images import GrayImage
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import IMAGE, make_image_message
from superpoint_ros.messages.point_clouds import POINT_CLOUD

IMAGE_SIZES = ((321, 243), (1280, 720), (752, 480), (640, 480))
CORRUPTIONS = ({"encoding": "h264"}, {"height": 9999}, {"width": 10**6})
CORRUPTION_PROBABILITY = 0.05
EXECUTABLES = {"superpoint": "superpoint_node", "matcher": "matcher_node"}
FRAME_RATE = 10
PASSES_PER_CYCLE = 2


def publish_sequence(driver: NodeDriver, camera: Publisher, frames: list[GrayImage], rng: random.Random) -> None:
    """Change the extractor's live settings, then publish `frames`, some of them corrupted."""
    settings = {"profile": rng.choice(list(Profile)).value, "max_keypoints": rng.randint(200, 1500)}
    assert driver.set_parameters("superpoint", **settings, spread_grid=rng.randint(0, 8)).successful
    for frame in frames:
        message = make_image_message(cdr.make_header(time.time_ns(), "camera"), frame)
        corruption = rng.choice(CORRUPTIONS) if rng.random() < CORRUPTION_PROBABILITY else {}
        camera.publish(cdr.serialize(replace(message, **corruption)))
        driver.spin_for(1 / FRAME_RATE)


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    arguments = parser.parse_args()
    sequences = [load_benchmark_frames(arguments.input, size) for size in IMAGE_SIZES]
    rng, track_counts = random.Random(0), []
    with closing(NodeDriver()) as driver:
        processes = {name: driver.start_node(value, "--log-level", "fatal") for name, value in EXECUTABLES.items()}
        camera = driver.create_publisher("image", IMAGE)
        driver.create_subscription("tracks", POINT_CLOUD, lambda cloud: track_counts.append(cloud.width))
        driver.wait_until(lambda: camera.get_subscription_count() and driver.node.count_subscribers("/features"), "DDS")
        start_time = time.monotonic()
        while time.monotonic() < start_time + 60 * arguments.minutes:
            for frames in sequences * PASSES_PER_CYCLE:
                publish_sequence(driver, camera, frames, rng)
            memory = ", ".join(f"{name} {get_memory_mb(process.pid):.1f} MB" for name, process in processes.items())
            minutes = (time.monotonic() - start_time) / 60
            print(f"{minutes:.1f} min, {len(track_counts)} tracks messages: {memory}", flush=True)
            for name, transition in itertools.product(EXECUTABLES, ("deactivate", "cleanup", "configure", "activate")):
                assert driver.request_transition(name, transition)


if __name__ == "__main__":
    main()
