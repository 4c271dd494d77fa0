"""The front ends that `eval` compares: ours under any settings, and OpenCV's ORB, SIFT and KLT."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict

import cv2
import numpy as np

from superpoint_ros.core import Features
from superpoint_ros.datatypes import Indices
from superpoint_ros.errors import SettingError
from superpoint_ros.evaluation.klt import KltTracker
from superpoint_ros.images import Image, to_8bit
from superpoint_ros.io.sources.loading import LoadedFrame
from superpoint_ros.io.writers.base import FrameResult
from superpoint_ros.matching.tracker import Matcher
from superpoint_ros.offline.frame_extractor import FrameExtractor, extract_frame
from superpoint_ros.offline.stages import MatchingStage, RigCalibration
from superpoint_ros.settings.base import Settings, describe_unknown_setting
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.settings.groups import parse_setting
from superpoint_ros.settings.matcher import MatcherSettings
from superpoint_ros.settings.odometry import OdometrySettings

BASELINES = ("orb", "sift", "klt")
MIN_SIDE = 8  # pixels, below which OpenCV's pyramids fail

FrameTracker = Callable[[LoadedFrame], FrameResult]


class Method(ABC):
    """A front end, its settings, and the duration of each of its calls.

    Attributes:
        durations: Seconds, by metric: "ms" from image to features, and "matcher_ms" from features to matches.
    """

    def __init__(self, name: str, settings: Mapping[str, object]) -> None:
        self.name = name
        self.extractor_settings = ExtractorSettings.from_mapping(settings)
        self.matcher_settings = MatcherSettings.from_mapping(settings)
        self.odometry_settings = OdometrySettings.from_mapping(settings)
        self.max_keypoints = self.extractor_settings.max_keypoints
        self.durations: dict[str, list[float]] = {}

    @abstractmethod
    def create_tracker(self, calibration: RigCalibration) -> FrameTracker:
        """Return a function from each frame of one sequence to its features, tracks and 3-D points."""

    @contextmanager
    def _measure_duration(self, metric: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.durations.setdefault(metric, []).append(time.perf_counter() - start)


class DescriptorMethod(Method):
    """A detector with descriptors, followed by our matcher."""

    def extract_image(self, image: Image, orientation: int = 1) -> Features:
        """Return the features of an [H, W] `image` that is stored with the EXIF `orientation`."""
        with self._measure_duration("ms"):
            return self._compute_features(image, orientation)

    def match_pair(self, features0: Features, features1: Features) -> Indices:
        """Return the matcher's verified matches, as [N, 2] indices."""
        matcher = Matcher(**asdict(self.matcher_settings))
        with self._measure_duration("matcher_ms"):
            return matcher.match(features0, features1)

    def create_tracker(self, calibration: RigCalibration) -> FrameTracker:
        match_frame = MatchingStage(calibration, self.matcher_settings)

        def track_frame(loaded: LoadedFrame) -> FrameResult:
            result = extract_frame(self.extract_image, loaded)
            with self._measure_duration("matcher_ms"):
                return match_frame(result)

        return track_frame

    @abstractmethod
    def _compute_features(self, image: Image, orientation: int) -> Features: ...


class SuperPointMethod(DescriptorMethod):
    """The Extractor, as `extract` runs it."""

    def __init__(self, name: str, settings: Mapping[str, object]) -> None:
        super().__init__(name, settings)
        self._extractor = FrameExtractor(self.extractor_settings)

    def _compute_features(self, image: Image, orientation: int) -> Features:
        return self._extractor.extract_image(image, orientation)


class OpenCvMethod(DescriptorMethod):
    """ORB or SIFT, with the same maximum number of keypoints. Both are invariant to the image's orientation."""

    def __init__(self, name: str, settings: Mapping[str, object], algorithm: str) -> None:
        super().__init__(name, settings)
        self._detector = (
            cv2.ORB.create(self.max_keypoints) if algorithm == "orb" else cv2.SIFT.create(self.max_keypoints)
        )
        self._no_descriptors = np.empty(
            (0, self._detector.descriptorSize()), np.uint8 if algorithm == "orb" else np.float32
        )

    def _compute_features(self, image: Image, orientation: int) -> Features:
        points: Sequence[cv2.KeyPoint] = ()
        descriptors = None
        if min(image.shape) >= MIN_SIDE:
            points, descriptors = self._detector.detectAndCompute(to_8bit(image), None)
        points = points[: self.max_keypoints]
        return Features(
            np.array([point.pt for point in points], np.float32).reshape(-1, 2),
            np.array([point.response for point in points], np.float32),
            self._no_descriptors if descriptors is None else descriptors[: self.max_keypoints],
            image_size=(image.shape[1], image.shape[0]),
        )


class KltMethod(Method):
    """Optical flow on `max_tracks` corners, or else on `max_keypoints`. Its "ms" includes tracking."""

    def create_tracker(self, calibration: RigCalibration) -> FrameTracker:
        corner_count = self.matcher_settings.max_tracks or self.max_keypoints
        tracker = KltTracker(calibration, corner_count, self.matcher_settings)

        def track_frame(loaded: LoadedFrame) -> FrameResult:
            with self._measure_duration("ms"):
                return tracker(loaded)

        return track_frame


def create_method(specification: str, *base_settings: Settings) -> Method:
    """Parse a value of --compare: a baseline or a model, settings such as `ratio=0.8`, or both, joined by commas.

    The settings in `specification` override `base_settings`, and must belong to the same groups.
    """
    settings = {name: value for group in base_settings for name, value in asdict(group).items()}
    baseline = ""
    if os.path.isfile(specification) and specification.lower() not in BASELINES:  # its name may hold , or =
        return SuperPointMethod(specification, settings | {"model": specification})
    for part in specification.split(","):
        name, separator, text = (token.strip() for token in part.partition("="))
        if separator and name not in settings:
            raise SettingError(f"in --compare {specification}, {describe_unknown_setting(name, list(settings))}")
        if separator:
            settings[name] = parse_setting(name, text)
        elif name.lower() in BASELINES:
            baseline = name.lower()
        elif name:
            settings["model"] = name
    if baseline == "klt":
        return KltMethod(specification, settings)
    return OpenCvMethod(specification, settings, baseline) if baseline else SuperPointMethod(specification, settings)
