"""Everything that determines a trained model."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from superpoint_ros.training.architectures import ARCHITECTURES, Architecture, make_plain_architecture

INITIAL_GROUP_COUNT = 16
PAIRS_PER_GROUP = 200  # view pairs sampled for each new group of source images
MIN_PAIRS_FOR_BATCH_STATISTICS = 16  # a smaller batch is a poor sample, so its run ends with frozen batch norms


@dataclass(frozen=True)
class Recipe:
    """The defaults suit one CPU core. They never change: a checkpoint older than a field takes its default."""

    steps: int = 28_000
    seed: int = 0
    widths: tuple[int, ...] = (16, 64, 96)  # channels at strides 4, 8, 16 and so on
    depths: tuple[int, ...] = (1, 1, 2)  # 3×3 layers at each stride
    head_factor: int = 1  # widens the descriptor head
    descriptor_size: int = 64
    crop: int = 288  # side of a view, in pixels
    pairs: int = 2  # view pairs in a batch
    learning_rate: float = 0.03
    difficulty: float = 0.8  # scales the change of viewpoint within a pair
    parent: str = ""  # a smaller bundled model that initializes the weights
    architecture: str = ""  # a key of ARCHITECTURES, which then replaces widths, depths and head_factor
    roll_probability: float = 0  # of an additional uniform roll for a view, which makes descriptors steerable
    teacher: str = ""  # a bundled model to distill; the student inherits its descriptor space
    pair_weight: float = 1  # of the self-supervised loss

    @classmethod
    def from_run_config(cls, run_config: Mapping[str, object]) -> "Recipe":
        """Return the recipe that a checkpoint's `run_config` holds."""
        names = {field.name for field in fields(cls)} & run_config.keys()
        return cls(**{name: run_config[name] for name in names})  # type: ignore[arg-type]

    @property
    def corner_steps(self) -> int:
        """The steps in which a new network learns corners, before it labels for itself."""
        return 450 + self.steps // 40

    @property
    def batch_statistics_fraction(self) -> float:
        """The fraction of the run in which batch norms use the statistics of the batch."""
        return 0.7 if self.pairs < MIN_PAIRS_FOR_BATCH_STATISTICS else 1

    def get_architecture(self) -> Architecture:
        """Return the named architecture, or else the plain one of `widths` and `depths`."""
        if self.architecture:
            return ARCHITECTURES[self.architecture]
        return make_plain_architecture(self.widths, self.depths, self.head_factor)

    def count_image_groups(self, step: int) -> int:
        """Return the number of source image groups that are loaded before `step`."""
        initial_count = min(INITIAL_GROUP_COUNT, 1 + self.steps * self.pairs // PAIRS_PER_GROUP)
        return initial_count + step * self.pairs // PAIRS_PER_GROUP

    def adapt_for_fine_tuning(self) -> "Recipe":
        """Return a short, self-supervised recipe for the same architecture."""
        return replace(self, steps=2000, pairs=2, learning_rate=0.002, parent="", teacher="", pair_weight=1)


_STUDENT = Recipe(steps=7742, seed=1, crop=256, learning_rate=0.02, difficulty=1.0, teacher="base-v2", pair_weight=0)
RECIPES = {
    "base-v1": Recipe(),
    "base-v2": Recipe(
        steps=24_000,
        widths=(32, 96, 128, 192),
        depths=(1, 1, 2, 1),
        head_factor=2,
        pairs=4,
        learning_rate=0.012,
        difficulty=1.0,
        parent="base-v1",
    ),
    "tiny-v3": replace(_STUDENT, architecture="tiny-v3"),
    "base-v3": replace(_STUDENT, architecture="base-v3"),
    "large-v3": Recipe(
        steps=24_000,
        architecture="large-v3",
        crop=320,
        pairs=32,
        learning_rate=0.015,
        difficulty=1.15,
        roll_probability=0.15,
    ),
}
