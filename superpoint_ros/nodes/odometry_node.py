"""The odometry node: features, tracks and 3-D points in; a pose, a path and a transform out."""

import threading
import time
from dataclasses import asdict
from importlib.util import find_spec

import numpy as np

from superpoint_ros.datatypes import NANOSECONDS, Matrix, Points
from superpoint_ros.errors import InputError, SettingError
from superpoint_ros.geometry.camera import Camera
from superpoint_ros.geometry.pose import get_quaternion
from superpoint_ros.geometry.transform_tree import TF_MESSAGE, TransformTree
from superpoint_ros.matching.frame_matcher import compile_kernels
from superpoint_ros.messages import cdr
from superpoint_ros.messages.point_clouds import POINT_CLOUD, read_points, read_tracks
from superpoint_ros.messages.types import Message
from superpoint_ros.nodes.base import FrameNode
from superpoint_ros.nodes.camera_metadata import FIRST_MESSAGE_TIMEOUT_SECONDS, CameraMetadata
from superpoint_ros.nodes.diagnostics import Level
from superpoint_ros.nodes.endpoints import AdaptiveSubscription, SerializedPublisher, import_interface
from superpoint_ros.nodes.received_message import Frame, ReceivedMessage
from superpoint_ros.nodes.stream import FrameTopic
from superpoint_ros.odometry import Odometry, OdometryEstimate
from superpoint_ros.odometry.estimator import compile_odometry_kernels
from superpoint_ros.odometry.messages import ODOMETRY, PATH, PathHistory, make_odometry_message, make_tf_message
from superpoint_ros.settings.nodes import NodeSettings
from superpoint_ros.settings.odometry import OdometryNodeSettings, OdometrySettings

RESET_SERVICE = "std_srvs/srv/Empty"
PATH_POSES_PER_FRAME = 100  # a longer path is published less often, which bounds its cost for each frame
CHECKED_POINTS = 8
MAX_CALIBRATION_ERROR = 0.05  # pixels


class OdometryNode(FrameNode):
    """Runs Odometry on the matcher node's output."""

    settings_groups = (OdometrySettings, OdometryNodeSettings, NodeSettings)
    _odometry_settings: OdometrySettings
    _frame_settings: OdometryNodeSettings
    _odometry_output: SerializedPublisher
    _path_output: SerializedPublisher
    _tf_output: SerializedPublisher | None
    _metadata: CameraMetadata
    _transforms: TransformTree
    _transforms_input: AdaptiveSubscription | None
    _path: PathHistory

    def __init__(self, **options: object) -> None:
        super().__init__("odometry", **options)
        self._transforms_lock = threading.Lock()
        self._reset_requested = threading.Event()
        self._odometry: Odometry | None = None
        self._previous_stamp = 0
        self._child_frame = ""
        self._is_rectified = False
        self._state = "initializing"
        self._lost_count = 0

    def configure_processing(self) -> None:
        self._odometry_settings = self.get_settings(OdometrySettings)
        self._frame_settings = settings = self.get_settings(OdometryNodeSettings)
        if not (settings.odom_frame and settings.base_frame) or settings.odom_frame == settings.base_frame:
            raise SettingError(
                f"odom_frame and base_frame must be two names, not {settings.odom_frame!r} and {settings.base_frame!r}"
            )
        self._tf_output = self.create_output("/tf", TF_MESSAGE) if settings.publish_tf else None
        self._odometry_output = self.create_output("odom", ODOMETRY)
        self._path_output = self.create_output("path", PATH)
        service = self.create_service(import_interface(RESET_SERVICE), "~/reset", self._request_reset)
        self.configured_resources.callback(self.destroy_service, service)
        self.configured_resources.callback(setattr, self, "_odometry", None)
        compile_kernels()
        compile_odometry_kernels()
        get_quaternion(np.eye(4))  # imports SciPy

    def get_frame_topics(self) -> list[FrameTopic]:
        return [FrameTopic(name, (POINT_CLOUD,)) for name in (self.camera_prefixes[0] + "features", "tracks", "points")]

    def get_stamp_tolerance(self) -> float:
        return 0.0

    def has_subscribers(self) -> bool:
        """A pose accumulates all motion since the origin, so frames are processed even without a subscriber."""
        return True

    def start_processing(self) -> None:
        self._metadata = CameraMetadata(self, self.camera_prefixes[0], "auto")
        self._transforms, self._transforms_input = TransformTree(), None
        self._state, self._lost_count = "initializing", 0
        if find_spec("tf2_msgs"):  # the ROS wheels do not include it
            self._transforms_input = self.create_input("/tf_static", (TF_MESSAGE,), self._add_transforms, latched=True)

    def reset_processing(self) -> None:
        self._reset_requested.clear()
        self._odometry, self._state = None, "initializing"
        self._path = PathHistory(self._frame_settings.path_length)

    def get_diagnostic_values(self) -> dict[str, str]:
        return {"state": self._state, "lost_frames": str(self._lost_count), "child_frame": self._child_frame}

    def process_frame(self, frame: Frame) -> dict[str, float]:
        features_message, tracks_message, points_message = frame
        stamp = features_message.stamp
        if self._reset_requested.is_set() or stamp < self._previous_stamp:
            self.get_logger().info(f"reset: {'time went backward' if stamp < self._previous_stamp else 'requested'}")
            self.reset_processing()
        self._previous_stamp = stamp
        features = self._metadata.read_features(features_message)
        tracks, points = read_tracks(tracks_message.message), read_points(points_message.message)
        camera = self._select_camera(stamp, points)
        self._odometry = self._odometry or Odometry(camera, **asdict(self._odometry_settings))
        self._odometry.camera = camera

        start_time = time.perf_counter()
        estimate = self._odometry(features, tracks, points, stamp / NANOSECONDS)
        measurements = {"odometry_ms": 1000 * (time.perf_counter() - start_time)}
        self._report_state(estimate)
        if estimate:
            self._publish_estimate(estimate, stamp, features_message.message.header.frame_id)
        return measurements | {"inliers": estimate.inlier_count if estimate else 0}

    def _request_reset(self, request: Message, response: Message) -> Message:
        self._reset_requested.set()
        return response

    def _add_transforms(self, received: ReceivedMessage) -> None:
        with self._transforms_lock:
            self._transforms.add_message(received.message)

    def _select_camera(self, stamp: int, points: Points) -> Camera:
        """Return the raw or the rectified camera: the one with which the matcher node computed `points`."""
        calibrations = self._metadata.calibrations
        cause = "it disagrees with the points topic: give matcher_node and odometry_node the same camera_info"
        for is_rectified in (self._is_rectified, not self._is_rectified):
            try:
                camera = calibrations.get_camera(stamp, is_rectified)
            except InputError as error:  # the rectified camera needs no lens model
                cause = str(error)
                continue
            if camera is None:
                raise InputError(f"odometry needs a calibration on {calibrations.topic}")
            if _compute_calibration_error(camera, points) < MAX_CALIBRATION_ERROR:
                self._is_rectified = is_rectified
                return camera
        raise InputError(f"{calibrations.topic}: {cause}")

    def _report_state(self, estimate: OdometryEstimate | None) -> None:
        if estimate:
            if self._state == "lost":
                self.get_logger().info("tracking recovered")
            self._state = "tracking"
            self.clear_condition("tracking")
        elif self._state == "initializing":
            self.set_condition("tracking", Level.WARN, "no pose yet: the frames have too few 3-D points")
        else:
            self._state, self._lost_count = "lost", self._lost_count + 1
            self.set_condition(
                "tracking",
                Level.ERROR,
                f"tracking is lost: return to a recent view, or call {self.resolve_service_name('~/reset')}",
            )

    def _find_mounting(self, camera_frame: str) -> Matrix | None:
        if self._transforms_input:
            self._transforms_input.wait_for_first_message(FIRST_MESSAGE_TIMEOUT_SECONDS)
        base_frame = self._frame_settings.base_frame
        with self._transforms_lock:
            base_from_camera = self._transforms.lookup_transform(base_frame, camera_frame)
        if base_from_camera is not None:
            self.clear_condition("mounting")
            return base_from_camera
        cause = f"/tf_static does not connect base_frame {base_frame!r} to {camera_frame!r}"
        if self._tf_output:
            self.set_condition("mounting", Level.ERROR, f"{cause}: nothing is published on /tf")
        else:
            self.set_condition("mounting", Level.OK, f"{cause}: poses are those of the camera")
        return None

    def _publish_estimate(self, estimate: OdometryEstimate, stamp: int, camera_frame: str) -> None:
        base_from_camera = self._find_mounting(camera_frame)
        child_frame = camera_frame if base_from_camera is None else self._frame_settings.base_frame
        if child_frame != self._child_frame:
            self._child_frame, self._path = child_frame, PathHistory(self._frame_settings.path_length)
        header = cdr.make_header(stamp, self._frame_settings.odom_frame)
        message = make_odometry_message(header, child_frame, estimate, base_from_camera)
        if self._tf_output and base_from_camera is not None:
            self._tf_output.publish(make_tf_message(message))
        self._odometry_output.publish(message)
        self._path.add_pose(message)
        if (
            self._path_output.has_subscribers
            and self._path.pose_count % -(-len(self._path) // PATH_POSES_PER_FRAME) == 0
        ):
            self._path_output.publish(self._path.make_message())


def _compute_calibration_error(camera: Camera, points: Points) -> float:
    """Return the largest angle, in pixels, between a sample of `points` and the rays of their pixels."""
    sample = np.s_[:: max(len(points) // CHECKED_POINTS, 1)]
    directions = points.points[sample] / np.linalg.norm(points.points[sample], axis=1, keepdims=True)
    return float(np.abs(camera.compute_rays(points.pixels[sample]) - directions).max(initial=0) * camera.focal)
