"""The matchers' time on one thread, as a fraction of ORB's extraction time on the same 640×480 frames."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from statistics import median

import cv2
import numpy as np
from common import load_benchmark_frames, make_argument_parser

from superpoint_ros import Camera, Extractor, Features, Matcher, StereoMatcher

KEYPOINTS = 1024
ROUNDS = 100
SIZE = (640, 480)
CAMERA = Camera(np.array([[450.0, 0, 320], [0, 450, 240], [0, 0, 1]]), np.array([-0.02, 0, 0, 0]))

Workload = Callable[[], object]


def make_tracking_workload(frames: list[Features], camera: Camera | None = None, **settings: int) -> Workload:
    """Play `frames` forward and backward, so that the motion stays continuous."""
    matcher, stream = Matcher(camera, **settings), cycle(frames + frames[-2:0:-1])
    return lambda: matcher(next(stream))


def make_pair_workload(
    match: Callable[[Features, Features], object], pairs: list[tuple[Features, Features]]
) -> Workload:
    stream = cycle(pairs)
    return lambda: match(*next(stream))


def rotate_image(image: np.ndarray, degrees: float) -> np.ndarray:
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((SIZE[0] / 2, SIZE[1] / 2), degrees, 1), SIZE)


def measure_milliseconds(workloads: dict[str, Workload]) -> dict[str, float]:
    """Return median CPU times. The workloads take turns, so that a busy machine slows them alike."""
    times: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(ROUNDS):
        for name, workload in workloads.items():
            start = time.thread_time()
            workload()
            times[name].append(1000 * (time.thread_time() - start))
    return {name: median(values) for name, values in times.items()}


parser = make_argument_parser(__doc__)
parser.add_argument("--model", default="default")
arguments = parser.parse_args()
images, extractor = load_benchmark_frames(arguments.input, SIZE), Extractor(arguments.model, max_keypoints=KEYPOINTS)
frames = [extractor(image) for image in images]
rolled = [(frames[k], extractor(rotate_image(images[k + 1], 15 + 30 * k))) for k in range(12)]
mirrored = [(frames[k], extractor(images[-k - 1][::-1])) for k in range(4)]
stereo = [(frames[k], extractor(np.roll(images[k], -20, axis=1))) for k in range(4)]
dense_extractor = extractor.with_settings(max_keypoints=8000)
large = [dense_extractor(image) for image in load_benchmark_frames(arguments.input, (1920, 1440))[:10]]
small = [
    replace(f, keypoints=f.keypoints[:1000], scores=f.scores[:1000], descriptors=f.descriptors[:1000]) for f in large
]
orb, orb_images = cv2.ORB.create(KEYPOINTS), cycle(images)

milliseconds = measure_milliseconds(
    {
        "ORB extraction": lambda: orb.detectAndCompute(next(orb_images), None),
        "track": make_tracking_workload(frames),
        "track, calibrated": make_tracking_workload(frames, CAMERA),
        "track, calibrated, max_tracks 150": make_tracking_workload(frames, CAMERA, max_tracks=150),
        "match, 10 frames apart": make_pair_workload(Matcher().match, list(zip(frames, frames[10:], strict=False))),
        "match, unknown roll": make_pair_workload(Matcher().match, rolled),
        "match, mirrored image": make_pair_workload(Matcher().match, mirrored),
        "stereo": make_pair_workload(StereoMatcher(*[Camera(CAMERA.matrix)] * 2, baseline=0.1), stereo),
        f"track {len(small[0])} keypoints at 1920×1440": make_tracking_workload(small),
        f"track {len(large[0])} keypoints at 1920×1440": make_tracking_workload(large),
    }
)
for name, value in milliseconds.items():
    print(f"{name:40} {value:6.2f} ms {value / milliseconds['ORB extraction']:5.2f} × ORB")
