"""A uniform grid for neighbor queries on keypoints."""

import numpy as np

from superpoint_ros.datatypes import Floats, Indices
from superpoint_ros.matching.kernels import spatial


class PointGrid:
    """Indexes [N, 2] `points`, N > 0, in square cells that hold `occupancy` points on average.

    Attributes:
        arrays: The grid in the form that the kernels take.
        sorted_points: [N, 2] the points in the order of their cells.
        ranks: [N] how many points of lower index share each point's cell.
    """

    def __init__(self, points: Floats, occupancy: float = 2) -> None:
        left, top, right, bottom = spatial.compute_bounds(points)
        width, height = right - left + 1, bottom - top + 1
        cell_count = max(len(points) / occupancy, 1)
        scale = min((cell_count / (width * height)) ** 0.5, cell_count / max(width, height))
        columns, rows = int(width * scale) + 1, int(height * scale) + 1
        starts, order = np.zeros(columns * rows + 1, np.intp), np.empty(len(points), np.intp)
        self.sorted_points = np.empty((len(points), 2), np.float32)
        self.arrays = (left, top, scale, columns, rows), starts, order, self.sorted_points
        self.ranks: Indices = np.empty(len(points), np.intp)
        spatial.sort_into_cells(points, self.arrays, self.ranks)

    def find_neighbors(self, count: int) -> Indices:
        """Return [N, min(count, N)] indices of the approximately nearest points to each point, starting with itself."""
        neighbors = np.empty((len(self.ranks), min(count, len(self.ranks)) + 1), np.intp)
        keys, indices = np.empty(spatial.MAX_CANDIDATES, np.int32), np.empty(spatial.MAX_CANDIDATES, np.intp)
        spatial.find_neighbors(self.arrays, neighbors, keys, indices)
        return neighbors[:, :-1]


def select_spread_indices(points: Floats, count: int) -> Indices:
    """Return up to `count` indices that cover [N, 2] `points` evenly, and prefer low indices."""
    if len(points) <= count:
        return np.arange(len(points))
    return PointGrid(points, 4 * len(points) / count).ranks.argsort(kind="stable")[:count]
