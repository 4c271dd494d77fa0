"""Seed matches: the confident matches, found without a prior and at any roll, that guide the search for the rest."""

from dataclasses import dataclass, replace

import numpy as np

from superpoint_ros.datatypes import Descriptors, Floats
from superpoint_ros.matching.base import NO_MATCHES, Matches, View
from superpoint_ros.matching.grid import select_spread_indices
from superpoint_ros.matching.motion_field import find_consensus
from superpoint_ros.matching.nearest_neighbor import find_two_nearest, match_mutual_nearest, normalize_rows

QUICK_QUERY_COUNT = 96
MEDIUM_QUERY_COUNT = 640
FULL_QUERY_COUNT = 1024
MAX_QUERY_POOL = 1536  # only the strongest keypoints take part, so that the cost has a limit
MAX_CANDIDATES = 2048
SUFFICIENT_SEED_COUNT = 52  # of the quick sample: they cover the image, and no other steerer would do better
MAX_SEED_RATIO = 0.9  # above this, unrelated images give enough seeds by chance
EASY_SEED_RATIO = 0.2  # of the queries: with this many seeds, the rotation is right and the views overlap widely
ROTATION_QUERY_COUNT = 96
ROTATION_CANDIDATE_COUNT = 320
ROTATION_RATIO = 0.85
CONCLUSIVE_SEED_COUNT = 60  # a wrong rotation gives fewer
STEERER_SAMPLE_COUNT = 48


@dataclass(frozen=True, eq=False)
class Seeds:
    """Seed matches, and the `rotation` under which they were found: 0, or 1 + an index into the steerers.

    Attributes:
        is_easy: A large fraction of a sample of the keypoints gave a seed.
    """

    matches: Matches
    rotation: int
    is_easy: bool


@dataclass(frozen=True, eq=False)
class SeedMatcher:
    """Brute-force matching with `ratio`, under the rotations of [R, D, D] `steerers`, or upright if they are None."""

    ratio: float
    steerers: Floats | None

    def match(self, source: View, target: View, rotation: int = 0, is_tracking: bool = False) -> Seeds:
        """Find seeds under `rotation`, and estimate another one only if they are few.

        Consecutive frames (`is_tracking`) overlap widely and move smoothly, so fewer seeds suffice for them.
        """
        seeds = self._match_sample(source, target, rotation, QUICK_QUERY_COUNT)
        if len(seeds.matches) > SUFFICIENT_SEED_COUNT or not (len(source) and len(target)):
            return seeds
        if not seeds.is_easy:
            seeds = self._match_exhaustively(source, target, rotation)
        rotation = self._refine_rotation(source, target, seeds)
        if seeds.is_easy and not is_tracking:
            seeds = self._match_sample(source, target, rotation, MEDIUM_QUERY_COUNT)
        return replace(seeds, rotation=rotation)

    def steer(self, descriptors: Descriptors, rotation: int) -> Descriptors:
        """Return [N, D] `descriptors` as they would be after `rotation`."""
        if not rotation or self.steerers is None:
            return descriptors
        return normalize_rows(descriptors @ self.steerers[rotation - 1])

    def _match_exhaustively(self, source: View, target: View, rotation: int) -> Seeds:
        estimate = rotation if self.steerers is None else self._estimate_rotation(source, target, self.steerers)
        if estimate != rotation and (seeds := self._match_sample(source, target, estimate, QUICK_QUERY_COUNT)).is_easy:
            return seeds
        seeds = self._match_sample(source, target, estimate, FULL_QUERY_COUNT)
        if estimate != rotation and len(seeds.matches) < CONCLUSIVE_SEED_COUNT:
            unrotated = self._match_sample(source, target, rotation, FULL_QUERY_COUNT)
            seeds = max(unrotated, seeds, key=lambda candidate: len(candidate.matches))
        return replace(seeds, is_easy=False)

    def _match_sample(self, source: View, target: View, rotation: int, query_count: int) -> Seeds:
        source, target = source.get_strongest(MAX_QUERY_POOL), target.get_strongest(MAX_CANDIDATES)
        rows = select_spread_indices(source.points, query_count)
        queries = self.steer(source.descriptors.take(rows, 0), rotation)
        targets, sampled, cosines = match_mutual_nearest(
            target.descriptors, queries, min(self.ratio, MAX_SEED_RATIO), target.twin_distance
        )
        matches = Matches(rows[sampled], targets, cosines)
        matches = matches[find_consensus(*matches.get_points(source, target))] if len(matches) else NO_MATCHES
        return Seeds(matches, rotation, len(matches) > EASY_SEED_RATIO * len(rows))

    def _estimate_rotation(self, source: View, target: View, steerers: Floats) -> int:
        """Return the rotation under which the most of the strongest keypoints find a distinct match."""
        queries, candidates = source.descriptors[:ROTATION_QUERY_COUNT], target.descriptors[:ROTATION_CANDIDATE_COUNT]
        steered = normalize_rows(np.concatenate([queries, *(queries @ steerers)]))
        nearest, best, second = find_two_nearest(candidates, steered)
        is_distinct = 1 - best < ROTATION_RATIO**2 * (1 - second)
        # A wrong steerer can map many queries to one generic descriptor, so each candidate counts once.
        is_matched = np.zeros((len(steerers) + 1, len(candidates)), bool)
        is_matched[np.flatnonzero(is_distinct) // len(queries), nearest[is_distinct]] = True
        return int(is_matched.sum(1).argmax())

    def _refine_rotation(self, source: View, target: View, seeds: Seeds) -> int:
        """Return the rotation, of that of `seeds` and the two adjacent ones, that makes the seeds most similar."""
        if self.steerers is None or not len(seeds.matches):
            return seeds.rotation
        sample = seeds.matches[np.arange(0, len(seeds.matches), len(seeds.matches) // STEERER_SAMPLE_COUNT + 1)]
        queries, partners = source.descriptors[sample.sources], target.descriptors[sample.targets]
        rotations = [(seeds.rotation + step) % (len(self.steerers) + 1) for step in (0, -1, 1)]
        return max(rotations, key=lambda rotation: float(np.vdot(self.steer(queries, rotation), partners)))
