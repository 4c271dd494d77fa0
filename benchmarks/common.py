"""Helpers that the benchmarks share."""

import argparse
from pathlib import Path

import cv2

from superpoint_ros.images import GrayImage
from superpoint_ros.io.sources import loading

FRAME_COUNT = 30

cv2.setNumThreads(1)


def make_argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("input", type=Path, nargs="?", help="frames to use; by default, a generated scene")
    return parser


def load_benchmark_frames(path: Path | None, size: tuple[int, int]) -> list[GrayImage]:
    return loading.load_resized_frames(path, "", FRAME_COUNT, size)
