import cv2
import numpy as np
import pytest
from support.outputs import count_frames, write_rgbd_dataset, write_stereo_bag

from superpoint_ros.errors import OutputError
from superpoint_ros.io.writers.video import VideoWriter


def get_colored_fraction(image):
    return (np.ptp(image, axis=2) > 50).mean()


@pytest.mark.parametrize(("subject", "width"), [("keypoints", 320), ("matches", 640), ("tracks", 320)])
def test_show_draws_an_image_or_a_video(superpoint, tmp_path, image_directory, subject, width):
    for name in ("out.png", "out.mp4"):
        assert superpoint("show", image_directory, "--draw", subject, "-o", tmp_path / name)[0] == 0
    image = cv2.imread(str(tmp_path / "out.png"))
    assert image.shape == (240, width, 3)
    assert get_colored_fraction(image) > 0.01
    assert count_frames(tmp_path / "out.mp4") == 8 - (subject == "matches")


@pytest.mark.parametrize(
    ("write_input", "flags", "width"),
    [(write_rgbd_dataset, ["--depth"], 320), (write_stereo_bag, ["--stereo", "--draw", "matches"], 640)],
)
def test_show_draws_points_and_stereo_matches(superpoint, tmp_path, write_input, flags, width):
    assert superpoint("show", write_input(tmp_path / "in"), *flags, "-o", tmp_path / "out.png")[0] == 0
    image = cv2.imread(str(tmp_path / "out.png"))
    assert image.shape == (240, width, 3)
    assert get_colored_fraction(image) > 0.01


@pytest.mark.parametrize("name", ["out.mp4", "out.avi"])
def test_a_video_has_the_frame_rate_and_the_first_images_size(tmp_path, name):
    video = VideoWriter(tmp_path / name, 29.97)
    for shape in ((50, 70, 3), (91, 33, 3)):
        video.write(np.full(shape, (200, 100, 50), np.uint8))
    video.close()
    capture = cv2.VideoCapture(str(tmp_path / name))
    assert capture.get(cv2.CAP_PROP_FPS) == pytest.approx(29.97)
    for _ in range(2):
        np.testing.assert_allclose(capture.read()[1], np.full((50, 70, 3), (200, 100, 50)), atol=8)


def test_the_video_writer_reports_a_full_disk(tmp_path):
    (tmp_path / "out.mp4").symlink_to("/dev/full")
    video = VideoWriter(tmp_path / "out.mp4", 20)
    with pytest.raises(OutputError, match="No space left"):
        video.write(np.zeros((48, 64, 3), np.uint8))
        video.close()
