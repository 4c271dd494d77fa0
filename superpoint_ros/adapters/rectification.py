"""Rectification of images and keypoints, for back ends that accept only pinhole cameras."""

import cv2
import numpy as np
from numpy.typing import NDArray

from superpoint_ros.datatypes import Mask, Matrix
from superpoint_ros.geometry.camera import FISHEYE_MODEL, Camera
from superpoint_ros.images import Size

MIN_RAY_Z = 0.01


class Rectifier:
    """Maps `camera`, turned by the 3×3 `rotation`, to a pinhole with the 3×3 `matrix` and the same `size`."""

    def __init__(self, camera: Camera, rotation: Matrix, matrix: Matrix, size: Size) -> None:
        self.camera, self.rotation, self.matrix, self.size = camera, rotation, matrix, size
        self._maps = None
        is_fisheye = camera.model == FISHEYE_MODEL
        is_identity = np.allclose(rotation, np.eye(3)) and np.allclose(matrix, camera.matrix)
        if is_fisheye or camera.distortion.any() or not is_identity:
            make_maps = cv2.fisheye.initUndistortRectifyMap if is_fisheye else cv2.initUndistortRectifyMap
            self._maps = make_maps(camera.matrix, camera.distortion, rotation, matrix, size, cv2.CV_32FC1)

    def rectify_image(
        self, image: NDArray[np.uint8 | np.float32], interpolation: int = cv2.INTER_LINEAR
    ) -> NDArray[np.uint8 | np.float32]:
        """Return the rectified `image`, which is 0 outside the camera's view."""
        return image if self._maps is None else np.asarray(cv2.remap(image, *self._maps, interpolation), image.dtype)

    def rectify_keypoints(self, keypoints: Matrix) -> tuple[Matrix, Mask]:
        """Return the rectified [N, 2] `keypoints`, and whether each is inside the rectified image."""
        if self._maps is None:
            return keypoints, np.ones(len(keypoints), bool)
        projected = self.camera.compute_rays(keypoints) @ (self.matrix @ self.rotation).T
        pixels = projected[:, :2] / np.maximum(projected[:, 2:], MIN_RAY_Z)
        is_inside = ((pixels >= 0) & (pixels <= np.subtract(self.size, 1))).all(axis=1)
        return pixels, is_inside & (projected[:, 2] > MIN_RAY_Z)
