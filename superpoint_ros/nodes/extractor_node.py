"""The node that turns `image` into `features`."""

import time
from dataclasses import dataclass

from superpoint_ros import drawing
from superpoint_ros.core import Features, Profile
from superpoint_ros.extractor import Extractor
from superpoint_ros.images import Image
from superpoint_ros.messages.features_info import STRING, FeaturesInfo
from superpoint_ros.messages.images import IMAGE, IMAGE_TYPES, decode_message, make_image_message
from superpoint_ros.messages.point_clouds import POINT_CLOUD, make_features_cloud
from superpoint_ros.messages.types import Message
from superpoint_ros.nodes.base import FrameNode
from superpoint_ros.nodes.endpoints import LATCHED_QOS, SerializedPublisher
from superpoint_ros.nodes.features_info_publisher import REPEAT_PERIOD_SECONDS, FeaturesInfoPublisher
from superpoint_ros.nodes.received_message import Frame
from superpoint_ros.nodes.stream import FrameTopic
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.settings.nodes import NodeSettings


@dataclass
class _CameraOutputs:
    image_topic: str
    features: SerializedPublisher
    features_info: FeaturesInfoPublisher
    features_image: SerializedPublisher

    @property
    def has_subscribers(self) -> bool:
        return self.features.has_subscribers or self.features_image.has_subscribers or self.features_info.is_awaited

    def publish(self, header: Message, image: Image, features: Features) -> None:
        self.features_info.publish_if_changed(FeaturesInfo.from_features(features, self.image_topic))
        self.features.publish(make_features_cloud(header, features))
        if self.features_image.has_subscribers:
            overlay = drawing.draw_keypoints(drawing.make_canvas(image), features.keypoints)
            self.features_image.publish(make_image_message(header, overlay))


class ExtractorNode(FrameNode):
    """Runs one Extractor on one camera, or on both cameras of a stereo pair."""

    settings_groups = (ExtractorSettings, NodeSettings)
    _extractor: Extractor
    _cameras: list[_CameraOutputs]

    def __init__(self, **options: object) -> None:
        super().__init__("superpoint", **options)

    def configure_processing(self) -> None:
        self._extractor = Extractor.from_settings(self.get_settings(ExtractorSettings))
        self.configured_resources.callback(delattr, self, "_extractor")
        for profile in Profile:  # compiling holds the GIL, so a later change of profile must find its kernels ready
            self._extractor.with_settings(profile=profile)
        self._cameras = [
            _CameraOutputs(
                self.resolve_topic_name(prefix + "image"),
                self.create_output(prefix + "features", POINT_CLOUD),
                FeaturesInfoPublisher(self.create_output(prefix + "features_info", STRING, LATCHED_QOS)),
                self.create_output(prefix + "features_image", IMAGE),
            )
            for prefix in self.camera_prefixes
        ]

    def get_frame_topics(self) -> list[FrameTopic]:
        return [FrameTopic(prefix + "image", IMAGE_TYPES) for prefix in self.camera_prefixes]

    def start_processing(self) -> None:
        for camera in self._cameras:
            self.start_timer(REPEAT_PERIOD_SECONDS, camera.features_info.repeat_unacknowledged)

    def has_subscribers(self) -> bool:
        return any(camera.has_subscribers for camera in self._cameras)

    def apply_parameters(self, changes: dict[str, object]) -> None:
        self._extractor = self._extractor.with_settings(**changes)

    def get_diagnostic_values(self) -> dict[str, str]:
        settings = self._extractor.settings
        return {
            "model": settings.model,
            "descriptor_space": self._extractor.descriptor_space,
            "provider": settings.provider,
            "profile": settings.profile,
        }

    def process_frame(self, frame: Frame) -> dict[str, float]:
        extractor, start_time = self._extractor, time.perf_counter()
        images = [decode_message(received.message) for received in frame]  # one bad image rejects the whole pair
        measurements = {"decode_ms": 1000 * (time.perf_counter() - start_time), "keypoints": 0.0}
        for camera, received, image in zip(self._cameras, frame, images, strict=True):
            features = extractor(image)
            camera.publish(received.message.header, image, features)
            measurements["keypoints"] += len(features) / len(frame)
            for stage, seconds in extractor.stage_seconds.items():
                measurements[f"{stage}_ms"] = measurements.get(f"{stage}_ms", 0) + 1000 * seconds
        return measurements
