"""Draws the keypoints, matches, tracks or 3-D points of a recording, to an image or a video."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from superpoint_ros import drawing, images
from superpoint_ros.datatypes import Floats
from superpoint_ros.errors import InputError, OutputError, SuperPointError
from superpoint_ros.images import BgrImage, Image
from superpoint_ros.io.atomic_output import AtomicOutput
from superpoint_ros.io.sources import Frame
from superpoint_ros.io.sources.loading import LoadStatistics
from superpoint_ros.io.writers.base import FrameResult
from superpoint_ros.matching.tracker import Matcher
from superpoint_ros.offline.pipeline import StoppedError
from superpoint_ros.offline.stages import MatchingStage, RigCalibration
from superpoint_ros.settings.matcher import MatcherSettings

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
VIDEO_SUFFIXES = (".mp4", ".avi")

View = tuple[Frame, Image, Floats]  # a frame, its image, and [N, 2] points in it


def is_video(path: Path) -> bool:
    """Tell a video from an image by the suffix of `path`. Raise OutputError if it is neither."""
    if path.suffix.lower() not in IMAGE_SUFFIXES + VIDEO_SUFFIXES:
        raise OutputError(f"the output must end in one of {', '.join(IMAGE_SUFFIXES + VIDEO_SUFFIXES)}")
    return path.suffix.lower() in VIDEO_SUFFIXES


def encode_image(suffix: str, image: BgrImage) -> bytes:
    """Return `image` in the file format of `suffix`."""
    try:
        is_encoded, data = cv2.imencode(suffix, image)
    except cv2.error:
        is_encoded = False
    if not is_encoded:
        raise OutputError(f"a {image.shape[1]}×{image.shape[0]} image cannot be encoded as {suffix}")
    return data.tobytes()


def draw_frames(
    results: Generator[FrameResult, None, None], subject: str, calibration: RigCalibration, settings: MatcherSettings
) -> Generator[BgrImage, None, None]:
    """Yield an upright drawing of `subject` for each frame: "keypoints", "tracks", "points" or "matches".

    Matches are between the two cameras of a stereo pair, or else between each frame and the one before it.
    """
    with closing(results):
        if subject == "keypoints":
            yield from (_draw_single_view(result, subject) for result in results)
        elif subject == "matches" and calibration.stereo is None:
            yield from _draw_consecutive_matches(results, Matcher(calibration.camera, **asdict(settings)))
        else:
            for result in map(MatchingStage(calibration, settings), results):
                yield from (
                    _draw_stereo_matches(result) if subject == "matches" else [_draw_single_view(result, subject)]
                )


def save_drawings(
    drawings: Iterable[BgrImage],
    output: AtomicOutput,
    fps: float,
    statistics: LoadStatistics,
    on_frame: Callable[[], None],
) -> None:
    """Stage all `drawings` as a video, or the last one as an image. Note an early end in `statistics`."""
    latest_drawing = None
    with ExitStack() as resources:
        video = None
        if is_video(output.path):
            from superpoint_ros.io.writers.video import VideoWriter

            video = resources.enter_context(closing(VideoWriter(output.path, fps)))
        try:
            for canvas in drawings:
                if video:
                    output.check_free_space(canvas.nbytes // 2)
                    video.write(canvas)
                latest_drawing = canvas
                on_frame()
        except StoppedError:
            statistics.stop_reasons.append("interrupted")
        except SuperPointError as error:
            statistics.stop_reasons.append(str(error))
    if latest_drawing is None:
        reason = statistics.incomplete_reason or "the input has no frame, or only one where matches need two"
        raise InputError(f"nothing was written: {reason}")
    if video is None:
        output.path.write_bytes(encode_image(output.path.suffix, latest_drawing))


def _draw_single_view(result: FrameResult, subject: str) -> BgrImage:
    canvas = drawing.make_canvas(result.loaded.image)
    if subject == "keypoints":
        drawing.draw_keypoints(canvas, result.features.keypoints)
    elif subject == "tracks" and result.tracks:
        drawing.draw_tracks(canvas, result.tracks)
    elif subject == "points" and result.points:
        drawing.draw_depths(canvas, result.points.pixels, result.points.points[:, 2])
    return np.asarray(images.rotate_upright(canvas, result.frame.exif.orientation), np.uint8)


def _draw_consecutive_matches(results: Iterable[FrameResult], matcher: Matcher) -> Generator[BgrImage, None, None]:
    for previous, current in pairwise(results):
        indices0, indices1 = matcher.match(previous.features, current.features).T
        yield _draw_upright_matches(
            (previous.frame, previous.loaded.image, previous.features.keypoints[indices0]),
            (current.frame, current.loaded.image, current.features.keypoints[indices1]),
        )


def _draw_stereo_matches(result: FrameResult) -> Generator[BgrImage, None, None]:
    right_frame, right_image, points = result.frame.right, result.loaded.right_image, result.points
    if right_frame and right_image is not None and result.right_features is not None and points is not None:
        yield _draw_upright_matches(
            (result.frame, result.loaded.image, points.pixels),
            (right_frame, right_image, result.right_features.keypoints[points.right_indices]),
        )


def _draw_upright_matches(view0: View, view1: View) -> BgrImage:
    (image0, points0), (image1, points1) = _rotate_view(*view0), _rotate_view(*view1)
    return drawing.draw_matches(image0, image1, points0, points1)


def _rotate_view(frame: Frame, image: Image, points: Floats) -> tuple[Image, Floats]:
    orientation = frame.exif.orientation
    upright = images.rotate_upright(image, orientation)
    inverse = images.INVERSE_ORIENTATIONS.get(orientation, orientation)
    return upright, images.to_stored_coordinates(points, inverse, (upright.shape[1], upright.shape[0]))
