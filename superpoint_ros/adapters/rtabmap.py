"""RTAB-Map's RGBDImage message, with external keypoints, 3-D points and descriptors."""

import struct
import zlib
from functools import cache

import cv2
import numpy as np
from rosbags.typesys import get_types_from_msg

from superpoint_ros.adapters.rectification import Rectifier
from superpoint_ros.core import Features
from superpoint_ros.datatypes import Mask, Matrix, Points
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.camera import Camera, StereoCalibration
from superpoint_ros.geometry.stereo_rig import StereoRig
from superpoint_ros.images import BgrImage, DepthImage, GrayImage
from superpoint_ros.matching.nearest_neighbor import normalize_descriptors
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import COMPRESSED_IMAGE, make_image_message
from superpoint_ros.messages.rgbd import make_depth_message, make_pinhole_camera_info
from superpoint_ros.messages.types import Message

RGBD_IMAGE_TOPIC = "rgbd_image"
RGBD_IMAGE = "rtabmap_msgs/msg/RGBDImage"
# The fields of rtabmap_msgs, so that a bag can be written without ROS.
MESSAGE_FIELDS = {
    "Point2f": "float32 x; float32 y",
    "Point3f": "float32 x; float32 y; float32 z",
    "KeyPoint": "Point2f pt; float32 size; float32 angle; float32 response; int32 octave; int32 class_id",
    "GlobalDescriptor": "std_msgs/Header header; int32 type; uint8[] info; uint8[] data",
    "RGBDImage": (
        "std_msgs/Header header; sensor_msgs/CameraInfo rgb_camera_info; sensor_msgs/CameraInfo depth_camera_info; "
        "sensor_msgs/Image rgb; sensor_msgs/Image depth; "
        "sensor_msgs/CompressedImage rgb_compressed; sensor_msgs/CompressedImage depth_compressed; "
        "KeyPoint[] key_points; Point3f[] points; uint8[] descriptors; GlobalDescriptor global_descriptor"
    ),
}
CV_8U, CV_32F = 0, 5
KEYPOINT_SIZE = 8.0  # pixels: one cell of the network
MAX_RECTIFICATION_DEGREES = 10.0  # the message has one frame for the raw and the rectified camera


@cache
def register_message_types() -> None:
    """Add RGBDImage and its parts to the typestore of `cdr`."""
    types = {}
    for name, fields in MESSAGE_FIELDS.items():
        types.update(get_types_from_msg(fields.replace("; ", "\n"), f"rtabmap_msgs/msg/{name}"))
    cdr.get_cdr_typestore().register(types)


class RgbdImageEncoder:
    """Builds RGBDImage messages. RTAB-Map assumes rectified input, so raw images and their keypoints are rectified."""

    def __init__(self) -> None:
        register_message_types()
        self._rectifiers: dict[str, Rectifier] = {}

    def encode_rgbd(
        self,
        header: cdr.Header,
        image: GrayImage | BgrImage,
        depth: DepthImage,
        camera: Camera,
        features: Features,
        points: Points,
    ) -> Message | None:
        """Return the message of `image` and its registered `depth` [H, W] in meters, or None without keypoints."""
        rectifier = self._get_rectifier("rgb", camera, np.eye(3), camera.matrix, image)
        depth_message = make_depth_message(
            header, np.asarray(rectifier.rectify_image(depth, cv2.INTER_NEAREST), np.float32)
        )
        return _make_rgbd_image(header, rectifier, image, depth_message, 0.0, features, points)

    def encode_stereo(
        self,
        header: cdr.Header,
        image: GrayImage | BgrImage,
        right_image: GrayImage,
        calibration: StereoCalibration,
        features: Features,
        points: Points,
    ) -> Message | None:
        """Return the message of a stereo pair with the left image's `features`, or None without keypoints."""
        rig = StereoRig(*calibration)
        if (angle := np.degrees(np.linalg.norm(cv2.Rodrigues(rig.rotations[0])[0]))) > MAX_RECTIFICATION_DEGREES:
            raise InputError(
                f"RTAB-Map needs a horizontal stereo pair, and this baseline is {angle:.0f} degrees off the x axis"
            )
        if image.shape[:2] != right_image.shape[:2]:
            raise InputError(f"RTAB-Map needs stereo images of one shape, not {image.shape} and {right_image.shape}")
        matrix = calibration.left.matrix
        left = self._get_rectifier("rgb", calibration.left, rig.rotations[0], matrix, image)
        right = self._get_rectifier("right", calibration.right, rig.rotations[1], matrix, right_image)
        right_message = make_image_message(header, np.asarray(right.rectify_image(right_image), np.uint8))
        return _make_rgbd_image(header, left, image, right_message, rig.baseline, features, points)

    def _get_rectifier(
        self, name: str, camera: Camera, rotation: Matrix, matrix: Matrix, image: GrayImage | BgrImage
    ) -> Rectifier:
        size, cached = (image.shape[1], image.shape[0]), self._rectifiers.get(name)
        camera.check_size(*size)
        if not (
            cached
            and (cached.camera, cached.size) == (camera, size)
            and np.array_equal([cached.rotation, cached.matrix], [rotation, matrix])
        ):
            self._rectifiers[name] = Rectifier(camera, rotation, matrix, size)
        return self._rectifiers[name]


def _make_rgbd_image(
    header: cdr.Header,
    rectifier: Rectifier,
    image: GrayImage | BgrImage,
    second_image: Message,
    baseline: float,
    features: Features,
    points: Points,
) -> Message | None:
    """Given no keypoints, RTAB-Map would extract its own, whose descriptors do not fit the vocabulary."""
    pixels, is_inside = rectifier.rectify_keypoints(features.keypoints)
    if not is_inside.any():
        return None
    positions = np.full((len(features), 3), np.nan)
    positions[points.left_indices] = points.points @ rectifier.rotation.T
    types, no_data = cdr.get_cdr_typestore().types, np.empty(0, np.uint8)
    keypoint_type, pixel_type, point_type = (types[f"rtabmap_msgs/msg/{n}"] for n in ("KeyPoint", "Point2f", "Point3f"))
    no_image = cdr.make_message(COMPRESSED_IMAGE, header=header, format="", data=no_data)
    return cdr.make_message(
        RGBD_IMAGE,
        header=header,
        rgb_camera_info=make_pinhole_camera_info(header, rectifier.matrix, rectifier.size, 0.0),
        depth_camera_info=make_pinhole_camera_info(header, rectifier.matrix, rectifier.size, baseline),
        rgb=make_image_message(header, np.asarray(rectifier.rectify_image(image), np.uint8)),
        depth=second_image,
        rgb_compressed=no_image,
        depth_compressed=no_image,
        key_points=[
            keypoint_type(pixel_type(x, y), KEYPOINT_SIZE, -1.0, score, 0, -1)
            for x, y, score in np.column_stack([pixels, features.scores])[is_inside].tolist()
        ],
        points=[point_type(*position) for position in positions[is_inside].tolist()],
        descriptors=np.frombuffer(_compress_descriptors(features, is_inside), np.uint8),
        global_descriptor=cdr.make_message(
            "rtabmap_msgs/msg/GlobalDescriptor", header=header, type=0, info=no_data, data=no_data
        ),
    )


def _compress_descriptors(features: Features, selection: Mask) -> bytes:
    """Encode as rtabmap::compressData: a zlib stream, then the rows, columns and OpenCV type as int32."""
    if features.descriptors.dtype == np.uint8:  # bit strings
        matrix, matrix_type = features.descriptors[selection], CV_8U
    else:
        matrix, matrix_type = normalize_descriptors(features)[selection], CV_32F
    # Descriptors barely compress, so the stream uses stored blocks.
    return zlib.compress(matrix.tobytes(), level=0) + struct.pack("<3i", *matrix.shape, matrix_type)
