"""Metric visual odometry for stereo and RGB-D cameras."""

from superpoint_ros.odometry.estimate import OdometryEstimate
from superpoint_ros.odometry.estimator import Odometry

__all__ = ["Odometry", "OdometryEstimate"]
