"""A generated RGB-D and stereo sequence with an exact camera trajectory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle, product

import cv2
import numpy as np
from numpy.typing import NDArray

from superpoint_ros.datatypes import Matrix
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.geometry.pose import make_pose
from superpoint_ros.scenes.shapes import SCENE_SIZE, generate_scene

FRAME_RATE = 30.0
FULL_LOOP_FRAMES = 120  # a shorter sequence follows a smaller loop, at the same speed
FOCAL_LENGTH_RATIO = 0.8  # focal length over image width
TEXTURE_COUNT = 4
BOX_TEXELS_PER_METER = 220
MIN_DEPTH = 0.05  # meters

# Centers and half extents in meters: x right, y down, z forward.
ROOM = (0.0, 0.0, 1.2), (2.0, 1.3, 2.0)
BOXES = (
    ((-1.1, 0.7, 2.3), (0.4, 0.6, 0.3)),
    ((0.9, 0.9, 2.0), (0.5, 0.4, 0.35)),
    ((0.1, -0.5, 2.7), (0.45, 0.3, 0.2)),
)


@dataclass(frozen=True, eq=False)
class TexturedFace:
    """A textured rectangle. `axes` [3, 3] maps a texel (u, v, 1) to its position in the room, in meters."""

    texture: NDArray[np.uint8]
    axes: Matrix


@dataclass(frozen=True, eq=False)
class RgbdSequence:
    """A camera that moves through a room. `poses` [N, 4, 4] maps its optical frame to the room, in meters."""

    camera: Camera
    size: tuple[int, int]
    poses: Matrix
    faces: tuple[TexturedFace, ...]

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def stamps(self) -> list[float]:
        """The frame times in seconds, starting at 1."""
        return [1 + index / FRAME_RATE for index in range(len(self))]

    def render(self, index: int, baseline: float = 0.0) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Return frame `index` as a gray image [H, W] and its depth [H, W] in meters.

        With `baseline`, the camera is that many meters to the right: the second camera of a rectified stereo pair.
        """
        pose = self.poses[index] @ make_pose(np.eye(3), [baseline, 0, 0])
        width, height = self.size
        image, inverse_depth = np.zeros((height, width), np.uint8), np.zeros((height, width), np.float32)
        for face in self.faces:
            homography = self.camera.matrix @ pose[:3, :3].T @ (face.axes - np.outer(pose[:3, 3], [0, 0, 1]))
            _draw_face(face.texture, homography, image, inverse_depth)
        return image, np.reciprocal(inverse_depth)


def _draw_face(
    texture: NDArray[np.uint8], homography: Matrix, image: NDArray[np.uint8], inverse_depth: NDArray[np.float32]
) -> None:
    """Rasterize one face into `image`, with `inverse_depth` as the z-buffer."""
    rows, columns = texture.shape
    corners = homography @ np.array([[0, columns, columns, 0], [0, 0, rows, rows], [1, 1, 1, 1]])
    if corners[2].max() < MIN_DEPTH or abs(np.linalg.det(homography)) < 1e-9:
        return
    size = np.array(image.shape[::-1])
    low, high = np.zeros(2, int), size
    if corners[2].min() > MIN_DEPTH:
        pixels = corners[:2] / corners[2]
        low, high = np.clip([pixels.min(1) - 2, pixels.max(1) + 2], 0, size).astype(int)
    if (high <= low).any():
        return
    x, y = np.arange(low[0], high[0], dtype=np.float32), np.arange(low[1], high[1], dtype=np.float32)[:, None]
    # The inverse homography maps a pixel to (u, v, 1) / depth.
    u, v, w = (a * x + (b * y + c) for a, b, c in np.linalg.inv(homography).astype(np.float32))
    region = np.s_[low[1] : high[1], low[0] : high[0]]
    # The faces overlap by a fraction of a texel, so that rounding leaves no crack between them.
    is_inside = (u >= -w) & (u <= (columns + 0.1) * w) & (v >= -w) & (v <= (rows + 0.1) * w)
    visible = (w > inverse_depth[region]) & is_inside
    if visible.any():
        divisor = np.where(visible, w, np.float32(1))
        colors = cv2.remap(texture, u / divisor, v / divisor, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        np.copyto(image[region], colors, where=visible)
        np.copyto(inverse_depth[region], w, where=visible)


def _iter_box_faces(center: Matrix, half_extents: Matrix) -> Iterator[tuple[Matrix, Matrix, Matrix]]:
    """Yield the two edge vectors and the first corner of each face of an axis-aligned box."""
    half_edges = np.diag(half_extents)
    for axis, side in product(range(3), (-1, 1)):
        first, second = half_edges[(axis + 1) % 3], half_edges[(axis + 2) % 3]
        yield 2 * first, 2 * second, center + side * half_edges[axis] - first - second


@lru_cache(maxsize=2)
def _build_faces(seed: int) -> tuple[TexturedFace, ...]:
    rng = np.random.default_rng(seed)
    scenes = [generate_scene(rng) for _ in range(TEXTURE_COUNT)]
    # Mirror images and negatives multiply the textures without repeating their descriptors.
    variants = [*scenes, *(scene.T for scene in scenes), *(255 - scene for scene in scenes)]
    textures, faces = cycle([*variants, *(255 - scene.T for scene in scenes)]), []
    for box in (ROOM, *BOXES):
        for first, second, corner in _iter_box_faces(*np.array(box)):
            lengths = np.linalg.norm([first, second], axis=1)
            columns, rows = np.minimum(lengths * BOX_TEXELS_PER_METER, SCENE_SIZE).astype(int)
            top, left = rng.integers([SCENE_SIZE - rows + 1, SCENE_SIZE - columns + 1])
            texture = np.ascontiguousarray(next(textures)[top : top + rows, left : left + columns])
            faces.append(TexturedFace(texture, np.column_stack([first / columns, second / rows, corner])))
    return tuple(faces)


def _make_loop_poses(frame_count: int) -> Matrix:
    amplitude, poses = min(frame_count / FULL_LOOP_FRAMES, 1), []
    for phase in np.linspace(0, 2 * np.pi, frame_count, endpoint=False):
        position = np.array([0.7 * np.sin(phase), 0.12 * np.sin(2 * phase), 0.4 * (1 - np.cos(phase))])
        rotation = np.array([0.08 * np.sin(2 * phase), -0.3 * np.sin(phase), 0.1 * np.sin(phase)])
        poses.append(make_pose(cv2.Rodrigues(amplitude * rotation)[0], amplitude * position))
    return np.array(poses)


def generate_rgbd_sequence(frame_count: int, size: tuple[int, int] = (640, 480), seed: int = 0) -> RgbdSequence:
    """Return a closed loop of `frame_count` frames of `size` (width, height) at 30 Hz, starting at the identity pose.

    `seed` selects the textures. Frames are rendered on demand.
    """
    width, height = size
    focal_length = FOCAL_LENGTH_RATIO * width
    matrix = np.array([[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]])
    return RgbdSequence(Camera(matrix, size=size), size, _make_loop_poses(frame_count), _build_faces(seed))
