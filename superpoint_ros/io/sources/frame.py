"""What a source yields."""

from collections.abc import Callable
from dataclasses import dataclass

from superpoint_ros.images import Image
from superpoint_ros.io.bags.storage import Topic
from superpoint_ros.messages.cdr import Header

DEFAULT_FRAME_ID = "camera"


@dataclass(frozen=True)
class Exif:
    """What a photograph's EXIF tags say about its geometry."""

    orientation: int = 1  # 1 to 8; see images.rotate_upright
    focal_length: float = 0.0  # pixels; 0 if unknown
    camera_id: str = ""  # equal for photographs of one camera model and focal length


@dataclass(frozen=True)
class Frame:
    """An image that is decoded on demand, by any thread.

    Attributes:
        name: The file's path within the input, as from `os.fsdecode`, or "000000.png" onwards.
        header: The capture stamp and the frame id.
        time: The time of receipt, in nanoseconds.
        load: Returns the [H, W] gray pixels in their stored orientation, or meters for a depth frame. Raises
            ImageError or InputError for a bad frame.
        right: The right camera's frame, if the source is stereo and the frame has a partner.
        depth: The registered depth frame, likewise.
        is_unpaired: Whether the source is stereo or RGB-D, and this frame has no partner.
    """

    name: str
    header: Header
    time: int
    load: Callable[[], Image]
    exif: Exif = Exif()
    right: "Frame | None" = None
    depth: "Frame | None" = None
    is_unpaired: bool = False


@dataclass(frozen=True)
class PassthroughMessage:
    """A message of the input bag that is copied to the output: CDR `data`, received at `time` nanoseconds."""

    topic: Topic
    time: int
    data: bytes


def make_frame_name(index: int) -> str:
    """Return the name of frame `index` of a bag or a video."""
    return f"{index:06d}.png"
