"""What ROS's naming conventions imply about an image topic."""

import re


def get_camera_info_topic(image_topic: str) -> str:
    """Return the `camera_info` topic beside `image_topic`, which may end in an image_transport suffix."""
    return re.sub(r"[^/]+(/(compressed|compressedDepth|ffmpeg|foxglove))?$", "camera_info", image_topic, count=1)


def is_rectified(image_geometry: str, image_topic: str) -> bool:
    """Resolve the `image_geometry` setting. "auto" looks for the word rect or rectified in `image_topic`."""
    if image_geometry == "auto":
        return bool({"rect", "rectified"} & set(re.split("[/_]", image_topic)))
    return image_geometry == "rectified"
