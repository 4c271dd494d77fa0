"""What distinguishes the three numerical contracts."""

from dataclasses import dataclass
from enum import Enum

CELL = 8
DUSTBIN = CELL * CELL
LOGIT_CHANNELS = DUSTBIN + 1


class Profile(str, Enum):
    """A numerical contract for scores, suppression and descriptor sampling."""

    A65V1 = "A65V1"
    LightGlueV1 = "LightGlueV1"
    MagicLeapDemoV1 = "MagicLeapDemoV1"


class DescriptorGrid(str, Enum):
    """Where a pixel lies on the coarse descriptor grid."""

    CENTRED = "centred"
    LIGHTGLUE = "lightglue"
    MAGICLEAP = "magicleap"

    def get_mapping(self, cell_count: int) -> tuple[float, float]:
        """Return (origin, slope): pixel x is at grid position (x - origin) * slope."""
        return {
            DescriptorGrid.CENTRED: (3.5, 1 / CELL),
            DescriptorGrid.LIGHTGLUE: (3.5, (cell_count - 1) / (CELL * cell_count - 4.5)),
            DescriptorGrid.MAGICLEAP: (0.0, (cell_count - 1) / (CELL * cell_count)),
        }[self]


@dataclass(frozen=True)
class ProfileConfig:
    """A profile's defaults and algorithm choices."""

    threshold: float
    border: int
    grid: DescriptorGrid
    radius: int = 4
    is_inclusive: bool = False  # a score equal to the threshold passes
    uses_max_pool: bool = False  # suppression by rounds of max pooling, instead of greedy
    is_euclidean: bool = False  # a round neighborhood, instead of a square
    is_fixed_point: bool = False  # Q4 descriptor positions, and integer interpolation of 8-bit descriptors


PROFILE_CONFIGS = {
    Profile.A65V1: ProfileConfig(0.1, 0, DescriptorGrid.CENTRED, is_euclidean=True, is_fixed_point=True),
    Profile.LightGlueV1: ProfileConfig(0.0005, 4, DescriptorGrid.LIGHTGLUE, uses_max_pool=True),
    Profile.MagicLeapDemoV1: ProfileConfig(0.015, 4, DescriptorGrid.MAGICLEAP, is_inclusive=True),
}
