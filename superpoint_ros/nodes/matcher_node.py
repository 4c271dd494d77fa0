"""The node that turns `features` into `tracks`, and into `points` with a second camera or with depth."""

import time

from superpoint_ros.adapters.vins import apply_vins_defaults
from superpoint_ros.core import Features
from superpoint_ros.datatypes import Matrix, Points
from superpoint_ros.errors import InputError, SettingError, SuperPointError
from superpoint_ros.geometry.camera import Camera, StereoCalibration
from superpoint_ros.geometry.pose import load_pose
from superpoint_ros.matching.frame_matcher import FrameMatcher, compile_kernels
from superpoint_ros.messages.images import IMAGE
from superpoint_ros.messages.point_clouds import POINT_CLOUD, make_points_cloud, make_tracks_cloud
from superpoint_ros.nodes.backend_outputs import RangeData, RgbdImageOutput, VinsOutput
from superpoint_ros.nodes.base import FrameNode
from superpoint_ros.nodes.camera_metadata import CameraMetadata
from superpoint_ros.nodes.depth_input import DepthInput
from superpoint_ros.nodes.diagnostics import Level
from superpoint_ros.nodes.endpoints import SerializedPublisher
from superpoint_ros.nodes.received_message import Frame
from superpoint_ros.nodes.stream import FrameTopic
from superpoint_ros.nodes.track_overlay import TrackOverlay
from superpoint_ros.settings.matcher import MatcherSettings, RigSettings
from superpoint_ros.settings.nodes import MatcherNodeSettings, NodeSettings

LEFT, RIGHT = 0, 1


class MatcherNode(FrameNode):
    """Runs a FrameMatcher on the `features` of one camera, a stereo pair, or a camera with depth."""

    settings_groups = (MatcherSettings, RigSettings, MatcherNodeSettings, NodeSettings)
    lazy = True
    _matcher: FrameMatcher
    _rig_settings: RigSettings
    _topic_settings: MatcherNodeSettings
    _right_from_left: Matrix | None
    _tracks_output: SerializedPublisher
    _tracks_image_output: SerializedPublisher
    _points_output: SerializedPublisher | None
    _vins: VinsOutput | None
    _rgbd_image: RgbdImageOutput | None
    _metadata: list[CameraMetadata]
    _depth_input: DepthInput | None
    _overlay: TrackOverlay
    _rotation_mode: str

    def __init__(self, **options: object) -> None:
        super().__init__("matcher", **options)

    def configure_processing(self) -> None:
        self._topic_settings = topics = self.get_settings(MatcherNodeSettings)
        has_points = self.node_settings.stereo or topics.rgbd
        if self.node_settings.stereo and topics.rgbd:
            raise SettingError("stereo and rgbd cannot both be true")
        if topics.publish_rgbd_image and not has_points:
            raise SettingError("publish_rgbd_image needs stereo or rgbd")
        self._vins = VinsOutput(self) if topics.publish_vins else None
        self._rgbd_image = RgbdImageOutput(self) if topics.publish_rgbd_image else None
        self._rig_settings = rig = self.get_settings(RigSettings)
        self._right_from_left = load_pose(rig.right_from_left) if rig.right_from_left else None
        self._matcher = FrameMatcher(self._apply_backend_defaults(self.get_settings(MatcherSettings)))
        self.configured_resources.callback(delattr, self, "_matcher")
        compile_kernels()
        self._tracks_output = self.create_output("tracks", POINT_CLOUD)
        self._tracks_image_output = self.create_output("tracks_image", IMAGE)
        self._points_output = self.create_output("points", POINT_CLOUD) if has_points else None

    def get_frame_topics(self) -> list[FrameTopic]:
        return [FrameTopic(prefix + "features", (POINT_CLOUD,)) for prefix in self.camera_prefixes]

    def start_processing(self) -> None:
        image_geometry = self._rig_settings.image_geometry
        self._metadata = [CameraMetadata(self, prefix, image_geometry) for prefix in self.camera_prefixes]
        self._depth_input = None
        if self._topic_settings.rgbd:
            tolerance, depth_scale = self._topic_settings.depth_tolerance, self._rig_settings.depth_scale
            self._depth_input = DepthInput(self, tolerance, depth_scale, self._needs_points)
        if self._rgbd_image:
            self._rgbd_image.subscribe_to_images()
        self._overlay = TrackOverlay(self, self._tracks_image_output)
        self._rotation_mode = "unknown"

    def reset_processing(self) -> None:
        self._matcher.reset()
        if self._vins:
            self._vins.encoder.reset()

    def apply_parameters(self, changes: dict[str, object]) -> None:
        self._matcher.settings = self._apply_backend_defaults(self._matcher.settings.with_changes(changes))

    def get_diagnostic_values(self) -> dict[str, str]:
        info = self._metadata[LEFT].latest_info
        values = {
            "descriptor_space": info.descriptor_space if info else "unknown",
            "calibrated": str(self._metadata[LEFT].calibrations.is_calibrated).lower(),
            "matching": self._rotation_mode,
        }
        if depth := self._depth_input:
            values |= {"depth_scale": f"{depth.depth_scale:g}", "frames_without_depth": str(depth.missing_count)}
        return values

    def process_frame(self, frame: Frame) -> dict[str, float]:
        features = self._metadata[LEFT].read_features(frame[LEFT])
        camera = self._metadata[LEFT].get_camera(frame[LEFT])
        needs_points = self._needs_points()
        range_data = self._read_range_data(frame, features, camera) if needs_points else RangeData()
        start_time = time.perf_counter()
        matches = self._matcher(
            features,
            frame[LEFT].stamp,
            camera,
            right=range_data.right,
            stereo=range_data.stereo,
            depth=range_data.depth,
        )
        measurements = {"tracks": len(matches.tracks), "tracking_ms": 1000 * (time.perf_counter() - start_time)}
        self._report_rotation_mode(matches.has_steerers)

        header = frame[LEFT].message.header
        self._tracks_output.publish(make_tracks_cloud(header, matches.tracks))
        self._overlay.add_tracks(frame[LEFT].stamp, matches.tracks)
        if self._vins:
            self._vins.publish(header, camera, matches, range_data)
        if self._points_output and needs_points:
            points = matches.points or Points.make_empty()
            self._points_output.publish(make_points_cloud(header, points))
            measurements["points"] = len(points)
        if error := range_data.error or matches.error:  # the empty cloud has told subscribers of the loss
            raise InputError(f"no points: {error}")
        if self._rgbd_image:
            self._rgbd_image.publish(frame, camera, features, matches, range_data)
        return measurements

    def _apply_backend_defaults(self, settings: MatcherSettings) -> MatcherSettings:
        return apply_vins_defaults(settings) if self._vins else settings

    def _report_rotation_mode(self, has_steerers: bool) -> None:
        self._rotation_mode = "any_roll" if has_steerers else "upright"
        if has_steerers:
            self.clear_condition("upright")
        else:
            self.set_condition("upright", Level.OK, "matching is upright only: no features_info with steerers")

    def _needs_points(self) -> bool:
        outputs = [self._points_output]
        if self._rgbd_image:
            outputs.append(self._rgbd_image.output)
        if self._vins and self.node_settings.stereo:
            outputs.append(self._vins.output)
        return any(output and output.has_subscribers for output in outputs)

    def _read_range_data(self, frame: Frame, features: Features, camera: Camera | None) -> RangeData:
        try:
            if self._depth_input is None:
                return RangeData(self._metadata[RIGHT].read_features(frame[RIGHT]), self._get_stereo_calibration(frame))
            if camera is None:
                raise InputError("RGB-D needs camera_info with a calibration")
            is_rectified = self._metadata[LEFT].is_rectified(frame[LEFT])
            return RangeData(depth=self._depth_input.read_depth(frame[LEFT], camera, features.image_size, is_rectified))
        except SuperPointError as error:  # tracks need only the left camera
            return RangeData(error=str(error))

    def _get_stereo_calibration(self, frame: Frame) -> StereoCalibration:
        cameras = []
        for prefix, metadata, received in zip(self.camera_prefixes, self._metadata, frame, strict=True):
            if (camera := metadata.get_camera(received)) is None:
                raise InputError(f"stereo needs {prefix}camera_info with a calibration")
            if metadata.get_features_info(received) is None:
                raise InputError(f"stereo needs {prefix}features_info")
            cameras.append(camera)
        left, right = cameras
        has_baseline = (left.baseline, left.vertical_baseline) != (right.baseline, right.vertical_baseline)
        if has_baseline and self._metadata[LEFT].is_rectified(frame[LEFT]):
            return StereoCalibration(left, right)
        return StereoCalibration(left, right, self._rig_settings.baseline, self._right_from_left)
