"""The Matcher: frame-to-frame tracks with persistent ids, and matches between any two frames."""

from dataclasses import dataclass, replace

import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import Floats, Indices, Tracks
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.geometry.ray_projection import ProjectionTable, RayProjection
from superpoint_ros.geometry.two_view import TwoViewEstimator, TwoViewGeometry, TwoViewModel
from superpoint_ros.matching.association import Association, associate_tracks
from superpoint_ros.matching.base import NO_MATCHES, Matches, View, make_projection
from superpoint_ros.matching.nearest_neighbor import check_comparable, normalize_descriptors, single_threaded_blas
from superpoint_ros.matching.pair_matcher import MIN_SEEDS, PairMatcher
from superpoint_ros.matching.seeds import SeedMatcher
from superpoint_ros.matching.track_selection import select_tracks
from superpoint_ros.matching.track_store import Records, TrackStore
from superpoint_ros.settings.matcher import MatcherSettings
from superpoint_ros.steerers import get_steerers


@dataclass(frozen=True, eq=False)
class PairMatches:
    """The verified matches between two frames, best first.

    Attributes:
        indices: [N, 2] indices into the first and the second Features.
        scores: [N] descriptor cosines, after steering.
        geometry: The model that they fit.
    """

    indices: Indices
    scores: Floats
    geometry: TwoViewGeometry


class Matcher:
    """Tracks keypoints: `matcher(features)` returns the Tracks that reach this frame. See docs/matching.md.

    Args:
        camera: The calibration, if known.
        settings: Any of the matcher's settings in docs/parameters.md.
    """

    def __init__(self, camera: Camera | None = None, **settings: object) -> None:
        self.settings = MatcherSettings().with_changes(settings)
        self.camera = camera
        self._store = TrackStore()
        self._table = ProjectionTable(RayProjection(), None)
        self._projection_key: tuple[object, ...] = ()
        self.reset()

    def reset(self) -> None:
        """Discard all tracks. Their ids are not reused."""
        self._store.tables = []
        self._previous: Features | None = None
        self._stamp, self._rotation = np.nan, 0

    def set_camera(self, camera: Camera | None) -> None:
        """Replace the calibration, and keep the tracks."""
        self.camera = camera

    def __call__(self, features: Features, stamp: float | None = None) -> Tracks:
        """Track the next frame.

        Tracks restart if the image size or the descriptor space changes, and if `stamp` goes back, as when a bag loops.

        Args:
            features: The frame's features.
            stamp: Its time in seconds, which velocities need.

        Raises:
            InputError: The camera is calibrated for another image size, or the features are not finite.
        """
        with single_threaded_blas:
            view, pixels = self._start_frame(features, np.nan if stamp is None else stamp)
            association = self._associate(view, get_steerers(features))
            records = self._store.make_records(view, pixels, self._stamp, association.earlier, association.matches)
            rows = self._select_tracks(records, features, association)
            self._store.add_frame(view, records, association.earlier, association.missed_rows, self.settings.max_missed)
            return self._make_tracks(records, rows, association)

    def match(self, a: Features, b: Features) -> Indices:
        """Return [N, 2] indices of the verified matches between any two frames. The tracks are not modified."""
        return self._match_features(a, b, needs_geometry=False).indices

    def match_pair(self, a: Features, b: Features) -> PairMatches:
        """As `match`, and also return the scores and the two-view geometry."""
        return self._match_features(a, b, needs_geometry=True)

    def _match_features(self, a: Features, b: Features, needs_geometry: bool) -> PairMatches:
        check_comparable(a, b)
        make_projection(b, self.camera)  # checks the size of `b`
        projection = replace(make_projection(a, self.camera), pixel_scale=max(a.pixel_scale, b.pixel_scale))
        estimator, geometry = TwoViewEstimator(projection, self.settings.max_error), TwoViewGeometry()
        with single_threaded_blas:
            source, target = _make_view(a, projection), _make_view(b, projection)
            steerers = get_steerers(a)
            matches, model = self._match_views(
                source, target, estimator, get_steerers(b) if steerers is None else steerers
            )
            matches = matches[np.argsort(-matches.cosines, kind="stable")]
            if model and needs_geometry:
                geometry = estimator.compute_geometry(model, *matches.get_points(source, target))
        return PairMatches(np.column_stack([matches.sources, matches.targets]), matches.cosines, geometry)

    def _match_views(
        self, source: View, target: View, estimator: TwoViewEstimator, steerers: Floats | None
    ) -> tuple[Matches, TwoViewModel | None]:
        seed_matcher = SeedMatcher(self.settings.ratio, steerers)
        seeds = seed_matcher.match(source, target)
        if len(seeds.matches) < MIN_SEEDS:
            return NO_MATCHES, None
        steered = View(source.points, seed_matcher.steer(source.descriptors, seeds.rotation))
        matcher = PairMatcher(steered, target, seeds.matches, estimator, self.settings.ratio)
        if (result := matcher.match_wide_baseline()) is None:
            return NO_MATCHES, None
        centers = result.field.predict(source.points)[0]
        return matcher.window_matcher.add_distinct_matches(steered, result.matches, centers, result.model), result.model

    def _start_frame(self, features: Features, stamp: float) -> tuple[View, Floats]:
        descriptors, pixels = normalize_descriptors(features), np.array(features.keypoints, np.float32, order="C")
        self._update_projection(features)
        if stamp < self._stamp or (self._previous is not None and not _is_same_stream(self._previous, features)):
            self.reset()
        self._previous, self._stamp = features, stamp
        return View(self._table.project_pixels(pixels), descriptors), pixels

    def _update_projection(self, features: Features) -> None:
        key = self.camera, features.image_size, features.pixel_scale
        if key != self._projection_key:  # a tuple compares its items by identity first, which is fast
            self._table = ProjectionTable(make_projection(features, self.camera), features.image_size)
            self._store.reproject(self._table)
        self._projection_key = key

    @property
    def _estimator(self) -> TwoViewEstimator:
        return TwoViewEstimator(self._table.projection, self.settings.max_error)

    def _associate(self, view: View, steerers: Floats | None) -> Association:
        estimator, seed_matcher = self._estimator, SeedMatcher(self.settings.ratio, steerers)
        oldest_index = self._store.frame_index - self.settings.max_missed
        for table in self._store.tables:
            if association := associate_tracks(table, view, seed_matcher, estimator, self._rotation, oldest_index):
                self._rotation = association.rotation
                return association
        return Association.make_empty()

    def _select_tracks(self, records: Records, features: Features, association: Association) -> Indices:
        """Return the keypoints whose tracks to publish, in ascending order."""
        if not (self.settings.max_tracks and len(association.matches)):
            return records["gap"].nonzero()[0]
        width, height = features.image_size or np.maximum(features.keypoints.max(0), 1)
        size = float(width), float(height)
        rows = select_tracks(records, association, self._estimator, size, self.settings.max_tracks)
        self._store.mark_selected(records, rows)
        return rows

    def _make_tracks(self, records: Records, rows: Indices, association: Association) -> Tracks:
        selected, projection, cosines = records.take(rows), self._table.projection, np.empty(len(records), np.float32)
        cosines[association.matches.targets] = association.matches.cosines
        points = selected["history"][:, :2].reshape(-1, 2)
        normalized, previous = projection.compute_normalized_coordinates(points).reshape(-1, 2, 2).swapaxes(0, 1)
        intervals = (self._stamp - selected["previous_stamp"]).astype(np.float32)
        intervals[intervals == 0] = np.nan
        return Tracks(
            positions=selected["pixel"].copy(),
            previous=selected["previous_pixel"].copy(),
            indices=rows,
            ids=selected["id"].copy(),
            ages=selected["age"].copy(),
            gaps=selected["gap"].copy(),
            candidates=association.candidate_count,
            normalized=normalized.copy(),
            velocities=(normalized - previous) / intervals[:, None],
            scores=cosines[rows],
            keypoint_ids=records["id"].copy(),
        )


def _make_view(features: Features, projection: RayProjection) -> View:
    descriptors = normalize_descriptors(features)
    return View(projection.project_pixels(features.keypoints), descriptors)


def _is_same_stream(a: Features, b: Features) -> bool:
    """A space or size that is unknown in one frame, as before `features_info` arrives, is not a change."""
    pairs = (a.descriptor_space, b.descriptor_space), (a.image_size, b.image_size)
    formats = [(f.descriptors.shape[1], f.descriptors.dtype == np.uint8) for f in (a, b)]
    return formats[0] == formats[1] and all(x == y for x, y in pairs if x and y)
