"""The result of feature extraction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Features:
    """The keypoints of one image, in descending order of score.

    Attributes:
        keypoints: [N, 2] x and y in pixels, with pixel centers at integers.
        scores: [N] detection scores from 0 to 1.
        descriptors: [N, D] unit vectors; multiplied by 127 in INT8.
        descriptor_space: Identifies the descriptors that these can be compared with. Empty if unknown.
        image_size: Width and height of the image in pixels. None if unknown.
        pixel_scale: Image pixels per network pixel. Above 1 if the image was downscaled, as by `max_size`.
        steerers: [R, D, D] matrices that model an image rotation in descriptor space. None if unknown.
    """

    keypoints: NDArray[np.float32]
    scores: NDArray[np.float32]
    descriptors: NDArray[Any]
    descriptor_space: str = ""
    image_size: tuple[int, int] | None = None
    pixel_scale: float = 1.0
    steerers: NDArray[np.float32] | None = None

    def __len__(self) -> int:
        return len(self.scores)
