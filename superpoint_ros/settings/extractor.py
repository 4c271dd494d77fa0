"""Settings of the Extractor."""

from dataclasses import dataclass

from superpoint_ros.errors import SettingError
from superpoint_ros.settings.base import FOLLOW_PROFILE, Settings, declare_setting


@dataclass(frozen=True)
class ExtractorSettings(Settings):
    """The settings of an Extractor. Their choices and limits repeat the core's, so that `--help` needs no NumPy."""

    model: str = declare_setting("default", "A bundled or downloaded model's name, or an ONNX file.")
    profile: str = declare_setting(
        "LightGlueV1",
        "How scores are computed and suppressed.",
        choices=("LightGlueV1", "A65V1", "MagicLeapDemoV1"),
        live=True,
    )
    max_keypoints: int = declare_setting(1024, "The maximum number of keypoints in a frame.", (1, 1_000_000), live=True)
    detection_threshold: float = declare_setting(
        -1.0, "The minimum score, from 0 to 1. -1: the profile's.", (-1, 1), live=True
    )
    nms_radius: int = declare_setting(-1, "Suppression radius in pixels. -1: the profile's.", (-1, 16384), live=True)
    nms_refinement_rounds: int = declare_setting(
        -1, "LightGlueV1's rounds that recover suppressed points. -1: the model's, or else 2.", (-1, 16), live=True
    )
    border_margin: int = declare_setting(
        -1, "Pixels at the edge without keypoints. -1: the profile's.", (-1, 16384), live=True
    )
    mask: str = declare_setting("", "An image file of the frames' shape: no keypoints where it is black.", live=True)
    spread_grid: int = declare_setting(
        0,
        "Distribute keypoints evenly over a grid with this many cells on its longer side. 0: off.",
        (0, 256),
        live=True,
    )
    max_size: int = declare_setting(
        0, "Scale frames down to this many pixels on the longer side first. 0: never.", (0, 16384), live=True
    )
    subpixel: bool = declare_setting(True, "Refine positions to a fraction of a pixel.")
    descriptor_type: str = declare_setting("float32", "int8 is the unit vector times 127.", choices=("float32", "int8"))
    threads: int = declare_setting(1, "Threads for one frame.", (1, 256))
    provider: str = declare_setting(
        "CPU", "ONNX Runtime's execution provider.", choices=("CPU", "CUDA", "TensorRT", "OpenVINO")
    )
    descriptor_grid: str = declare_setting(
        "auto",
        "The position of descriptors in their cells. auto: as the model says, else as the profile does.",
        choices=("auto", "centred", "lightglue", "magicleap"),
    )
    input_max: float = declare_setting(
        0.0, "The value of white for a model with float input. 0: as the model says, else 1.", (0, 65535)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if FOLLOW_PROFILE < self.detection_threshold < 0:
            raise SettingError(f"detection_threshold must be from 0 to 1, or -1, not {self.detection_threshold}")
