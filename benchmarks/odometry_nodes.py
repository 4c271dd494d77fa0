"""The extractor, matcher and odometry nodes on a generated 640×480 RGB-D stream: poses, latency, CPU and memory."""

import argparse
from contextlib import closing

import numpy as np
import psutil

from superpoint_ros.harness.driver import NodeDriver
from superpoint_ros.harness.rgbd_pipeline import RgbdPlayer, start_rgbd_nodes
from superpoint_ros.scenes import generate_rgbd_sequence

LOOP_FRAMES = 120


def get_cpu_seconds(processes: list[psutil.Process]) -> np.ndarray:
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=30.0, help="frames per second")
    parser.add_argument("--loops", type=int, nargs="+", default=[1, 10], help="the loops of the scene in each run")
    arguments = parser.parse_args()
    sequence = generate_rgbd_sequence(LOOP_FRAMES)
    frames = [sequence.render(index) for index in range(len(sequence))]
    with closing(NodeDriver()) as driver:
        start_rgbd_nodes(driver)
        player, processes = RgbdPlayer(driver, sequence.camera), [psutil.Process(p.pid) for p in driver.processes]
        for loop_count in arguments.loops:
            player.warm_up(frames[0])
            start_seconds = get_cpu_seconds(processes)
            delivery = player.play_frames(frames * loop_count, arguments.rate)
            cpu_ms = 1000 * (get_cpu_seconds(processes) - start_seconds) / len(delivery.messages)
            median, p99 = 1000 * np.percentile(delivery.latencies, [50, 99])
            print(f"{len(delivery.messages)} poses for {len(frames) * loop_count} frames at {arguments.rate:g} Hz")
            print(f"  latency from image to pose: {median:.1f} ms at the median, {p99:.1f} ms at p99")
            for name, process, milliseconds in zip(
                ("extractor", "matcher", "odometry"), processes, cpu_ms, strict=True
            ):
                print(f"  {name}: {milliseconds:.1f} ms of CPU a pose, {process.memory_info().rss / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
