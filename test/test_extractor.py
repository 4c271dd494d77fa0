import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnxruntime
import pytest
from support.features import assert_features_equal, compute_repeatability

from superpoint_ros import Extractor, Matcher
from superpoint_ros.core import Profile
from superpoint_ros.errors import ImageError, ModelError, SettingError
from superpoint_ros.models.registry import list_bundled_models
from superpoint_ros.scenes import moving_scene

every_model = pytest.mark.parametrize("model", list_bundled_models())


@pytest.fixture(scope="module")
def scene():
    return moving_scene(1, seed=78)[0]


@every_model
@pytest.mark.parametrize("profile", Profile)
def test_features_are_ranked_unit_length_and_match_across_frames(model, profile, frames):
    extractor = Extractor(model, profile=profile, max_keypoints=300)
    first, second = extractor(frames[0]), extractor(frames[1])
    assert 80 < len(first) <= 300
    assert first.keypoints.shape == (len(first), 2)
    assert (np.diff(first.scores) <= 0).all()
    np.testing.assert_allclose(np.linalg.norm(first.descriptors, axis=1), 1, atol=1e-5)
    assert len(Matcher().match(first, second)) > 0.4 * len(first)


def test_a_result_outlives_the_next_call(extractor, frames):
    first = extractor(frames[0])
    extractor(frames[1])
    assert_features_equal(first, Extractor()(frames[0]))


def test_no_two_keypoints_are_within_the_suppression_radius(scene):
    points = Extractor(subpixel=False, max_keypoints=4000)(scene).keypoints
    spacing = np.abs(points[:, None] - points).max(2) + 99 * np.eye(len(points))
    assert len(points) > 500
    assert spacing.min() > 4


def test_positions_follow_a_shift_of_half_a_pixel(extractor, scene):
    large = cv2.resize(scene, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    a, b = (extractor(cv2.resize(large[:, x : x + 1200], (600, 480), interpolation=cv2.INTER_AREA)) for x in (0, 1))
    i, j = Matcher().match(a, b).T
    np.testing.assert_allclose(np.median(a.keypoints[i] - b.keypoints[j], axis=0), [0.5, 0], atol=0.15)


@pytest.mark.parametrize("level", [0, 90, 255])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_flat_frame_has_no_keypoints(level, dtype):
    features = Extractor(detection_threshold=0)(np.full((77, 131), level, dtype))
    assert features.keypoints.shape == (0, 2)
    assert features.descriptors.shape == (0, 64)


def test_any_size_works_and_padding_yields_no_keypoints(scene):
    extractor, rng = Extractor(border_margin=0, detection_threshold=0), np.random.default_rng(1)
    for height, width in [(1, 1), (1, 70), (70, 1), (8, 8), *rng.integers(2, 200, (25, 2))]:
        points = extractor(scene[:height, :width]).keypoints
        assert (points >= 0).all()
        assert (points <= [width - 1, height - 1]).all()
        assert len(points) or min(height, width) < 16


def test_color_and_strided_arrays_give_the_gray_result(extractor, frames):
    gray = frames[0]
    for image in (np.dstack([gray] * 3), np.dstack([gray] * 4), gray[..., None], np.asfortranarray(gray)):
        assert_features_equal(extractor(image), extractor(gray))


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda g: g.astype(np.uint16) * 4, id="10-bit"),
        pytest.param(lambda g: g.astype(np.uint16) * 16, id="12-bit"),
        pytest.param(lambda g: g.astype(np.uint16) * 257, id="16-bit"),
        pytest.param(lambda g: g.astype(np.uint16) + 29000, id="thermal"),
        pytest.param(lambda g: g / 255, id="float"),
    ],
)
def test_deep_images_give_the_same_points_despite_dead_and_hot_pixels(extractor, frames, convert):
    deep = convert(frames[0])
    deep[5, 5], deep[50, 50] = 0, 65535
    assert compute_repeatability(extractor(frames[0]).keypoints[:100], extractor(deep).keypoints) > 0.85


@pytest.mark.parametrize("max_size", [0, 300])
def test_the_mask_acts_before_max_keypoints(scene, tmp_path, max_size):
    mask = np.zeros_like(scene)
    mask[:, 333:] = 255
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    from_file = Extractor(mask=tmp_path / "mask.png", max_keypoints=60, max_size=max_size)(scene)
    assert len(from_file) == 60
    assert from_file.keypoints[:, 0].min() >= 332.5
    assert_features_equal(from_file, Extractor(mask=mask > 0, max_keypoints=60, max_size=max_size)(scene))
    assert_features_equal(from_file, Extractor(max_keypoints=60, max_size=max_size)(scene, mask))


def test_spreading_evens_out_the_cells(scene):
    def fullest_cell(**settings):
        points = Extractor(max_keypoints=120, **settings)(scene).keypoints
        assert len(points) == 120
        return np.unique(points // 160, axis=0, return_counts=True)[1].max()

    assert fullest_cell(spread_grid=4) <= 12 < fullest_cell()


def test_max_size_reports_positions_in_the_original_image(extractor, frames):
    doubled = np.kron(frames[0], np.ones((2, 2), np.uint8))
    shrunk = Extractor(max_size=320)(doubled).keypoints
    assert compute_repeatability(extractor(frames[0]).keypoints[:100] * 2 + 0.5, shrunk, within=0.3) > 0.9


def test_int8_descriptors_are_the_unit_vectors_times_127(extractor, frames):
    small = Extractor(descriptor_type="int8")(frames[0]).descriptors
    assert small.dtype == np.int8
    np.testing.assert_allclose(small, extractor(frames[0]).descriptors * 127, atol=0.501)


def test_threads_change_nothing(extractor, scene, frames):
    assert_features_equal(Extractor(threads=2)(scene), extractor(scene))
    with ThreadPoolExecutor(3) as pool:
        for frame, features in zip(frames, list(pool.map(extractor, frames)), strict=True):
            assert_features_equal(features, extractor(frame))


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"max_keypoint": 5}, SettingError, "did you mean 'max_keypoints'"),
        ({"max_keypoints": 0}, SettingError, "max_keypoints must be from 1"),
        ({"max_keypoints": True}, SettingError, "an integer"),
        ({"detection_threshold": float("nan")}, SettingError, "detection_threshold"),
        ({"detection_threshold": -0.5}, SettingError, "from 0 to 1"),
        ({"profile": "best"}, SettingError, "LightGlueV1, A65V1"),
        ({"model": "nowhere.onnx"}, ModelError, "neither a file nor bundled"),
        ({"model": __file__}, ModelError, "does not load"),
        ({"mask": "nowhere.png"}, ImageError, "missing"),
    ],
)
def test_a_bad_setting_is_named(settings, error, cause):
    with pytest.raises(error, match=cause):
        Extractor(**settings)


@pytest.mark.parametrize("provider", ["CUDA", "TensorRT", "OpenVINO"])
def test_a_missing_provider_is_an_error(provider):
    if any(provider.lower() in name.lower() for name in onnxruntime.get_available_providers()):
        pytest.skip(f"this ONNX Runtime has {provider}")
    with pytest.raises(ModelError, match=f"provider {provider} is not in this ONNX Runtime"):
        Extractor(provider=provider)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "expected numbers"),
        (np.zeros((0, 5)), "empty"),
        (np.zeros((3, 40, 40)), "shape"),
        (np.broadcast_to(np.uint8(0), (9000, 9000)), "past the limit"),
    ],
)
def test_a_bad_image_is_named(extractor, image, cause):
    with pytest.raises(ImageError, match=cause):
        extractor(image)


def test_it_needs_neither_ros_nor_pytorch(python):
    script = """if True:
        import sys, numpy
        sys.modules.update(dict.fromkeys(["rclpy", "torch", "onnx"]))
        from superpoint_ros import Extractor
        print(len(Extractor(max_keypoints=9, detection_threshold=0)(numpy.random.default_rng(0).random((99, 99)))))"""
    assert python(script).strip() == "9"


@every_model
def test_the_float_form_shares_the_descriptor_space(model, frames):
    quantized = Extractor(model)
    exact = Extractor(quantized.model.path.with_suffix(".float.onnx"))
    a, b = quantized(frames[0]), exact(frames[0])
    i, j = Matcher().match(a, b).T
    assert a.descriptor_space == b.descriptor_space
    assert len(i) > 0.85 * len(a)
    assert np.median((a.descriptors[i] * b.descriptors[j]).sum(1)) > 0.99


@every_model
def test_a_covered_lens_gives_few_keypoints(model):
    extractor, rng = Extractor(model), np.random.default_rng(0)
    for level, noise in [(4, 1), (12, 2), (20, 4)]:
        assert len(extractor(rng.normal(level, noise, (480, 640)).clip(0).astype(np.uint8))) < 100


@every_model
def test_hot_pixels_and_a_fisheye_rim_take_few_keypoints(model, scene):
    extractor, image = Extractor(model, max_keypoints=400), scene // 2
    hot = np.random.default_rng(0).integers([0, 0], [640, 480], (500, 2))
    image[hot[:, 1], hot[:, 0]] = 255
    assert compute_repeatability(extractor(image).keypoints, hot.astype(np.float32)) < 0.1
    y, x = np.mgrid[:480, :640]
    radii = np.linalg.norm(extractor(scene * (np.hypot(x - 320, y - 240) < 230)).keypoints - [320, 240], axis=1)
    assert np.mean(radii > 226) < (0.14 if model == "tiny-v3" else 0.12)  # docs/models.md states this limit


@pytest.mark.parametrize(("model", "floor"), [("large", 0.67), ("default", 0.66), ("tiny", 0.62)])
def test_accuracy_on_real_images(data, model, floor):
    command = [sys.executable, data.parent / "tools/yardstick.py", model]
    assert json.loads(subprocess.check_output(command))["overall"] >= floor


def test_features_carry_the_image_size_and_the_processing_scale(extractor, frames):
    for max_size, pixel_scale in ((0, 1), (160, 2)):
        for image in (frames[0], np.zeros_like(frames[0])):
            features = extractor.with_settings(max_size=max_size)(image)
            assert (features.image_size, features.pixel_scale) == ((320, 240), pixel_scale)


def test_a_200_megapixel_photograph_needs_max_size(extractor, frames):
    photograph = cv2.resize(frames[0], (16320, 12240), interpolation=cv2.INTER_NEAREST)
    with pytest.raises(ImageError, match="max_size"):
        extractor(photograph)
    keypoints = extractor.with_settings(max_size=320)(photograph).keypoints
    assert compute_repeatability((keypoints + 0.5) / 51 - 0.5, extractor(frames[0]).keypoints) > 0.8


@pytest.mark.parametrize("name", ["mask", "model"])
@pytest.mark.parametrize("path", ["~nobody_here/x", "x" * 5000, "a\0b", "/", __file__], ids=lambda path: path[:9])
def test_an_unusable_path_is_a_user_error_and_leaves_the_extractor_working(extractor, frames, name, path):
    with pytest.raises((ImageError, ModelError)):
        extractor.with_settings(**{name: path})
    assert len(extractor(frames[0])) > 100
