"""Synthetic scenes."""

from superpoint_ros.scenes.rgbd_sequence import generate_rgbd_sequence
from superpoint_ros.scenes.shapes import moving_scene

__all__ = ["generate_rgbd_sequence", "moving_scene"]
