"""The public decoders' outputs, and cases worked out by hand."""

import math

import numba
import numpy as np
import pytest
from ml_dtypes import bfloat16

from superpoint_ros.core import CoreError, ErrorCode, Params, Quantization, decode
from superpoint_ros.core.kernels.arithmetic import exp

DECODERS = {
    "lightglue": {"profile": "LightGlueV1"},
    "rpautrat": {"profile": "LightGlueV1", "detection_threshold": 0.005, "descriptor_grid": "centred"},
    "magicleap": {"profile": "MagicLeapDemoV1"},
}


def decode_peaks(peaks, profile, descriptors=None, descriptor_type=np.float32, **options):
    """Decode a 24×24 image whose dustbins are 0, and whose other logits are far lower but for the peaks."""
    logits = np.full((3, 3, 65), -200, np.float32)
    logits[..., 64] = 0
    for (x, y), value in peaks.items():
        logits[y // 8, x // 8, y % 8 * 8 + x % 8] = value
    params = Params(profile=profile, model_width=24, model_height=24, topk_capacity=10, **options)
    return decode(
        logits,
        np.ones((3, 3, 4), "f4") if descriptors is None else descriptors,
        params,
        descriptor_type=descriptor_type,
    )


@pytest.mark.parametrize("scene", ["graf", "kitti"])
@pytest.mark.parametrize("decoder", DECODERS)
def test_reproduces_the_public_decoders(data, scene, decoder):
    file = np.load(data / "decode" / f"{scene}.npz")
    rows, columns = file["logits"].shape[:2]
    params = Params(model_width=8 * columns, model_height=8 * rows, topk_capacity=5000, **DECODERS[decoder])
    features = decode(file["logits"], file["descriptors"], params)
    np.testing.assert_array_equal(features.keypoints, file[f"{decoder}_keypoints"])
    np.testing.assert_allclose(features.scores, file[f"{decoder}_scores"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(features.descriptors, file[f"{decoder}_descriptors"], atol=1e-5, rtol=0)


def test_a65_scores_the_first_maximum_of_each_cell_against_the_dustbin():
    features = decode_peaks({(1, 0): 2, (7, 7): 2, (20, 20): -1}, "A65V1")
    assert features.keypoints.tolist() == [[1, 0], [20, 20]]
    np.testing.assert_allclose(features.scores, [1 / (1 + math.exp(-2)), 1 / (1 + math.e)], rtol=1e-6)


@pytest.mark.parametrize(
    ("profile", "neighbor", "count"), [("A65V1", (10, 10), 2), ("A65V1", (11, 7), 1), ("MagicLeapDemoV1", (10, 10), 1)]
)
def test_a65_suppresses_a_disc_and_magic_leap_a_square(profile, neighbor, count):
    assert len(decode_peaks({(7, 7): 3, neighbor: 1}, profile)) == count


@pytest.mark.parametrize(("profile", "at_equality"), [("A65V1", 0), ("LightGlueV1", 0), ("MagicLeapDemoV1", 1)])
def test_threshold_boundary(profile, at_equality):
    (score,) = decode_peaks({(12, 12): 0.3}, profile).scores
    thresholds = np.nextafter(score, np.float32(0)), score, np.nextafter(score, np.float32(1))
    assert [len(decode_peaks({(12, 12): 0.3}, profile, detection_threshold=t)) for t in thresholds] == [
        1,
        at_equality,
        0,
    ]


def test_a_subnormal_score_passes_threshold_zero_and_an_underflowed_one_does_not():
    features = decode_peaks({(12, 12): -100}, "LightGlueV1", detection_threshold=0)
    assert features.scores.tolist() == [np.float32(math.exp(-100))]


@pytest.mark.parametrize(("rounds", "count"), [(0, 1), (2, 2)])
def test_refinement_recovers_a_point_whose_suppressor_was_suppressed(rounds, count):
    assert len(decode_peaks({(7, 7): 3, (10, 7): 2, (13, 10): 1}, "LightGlueV1", nms_refinement_rounds=rounds)) == count


def test_a65_interpolates_codes_as_integers_without_normalizing_corners():
    codes = np.full((3, 3, 2), 10, np.int8)
    codes[:, 0, 0], codes[:, 1, 1] = 110, 20
    features = decode_peaks({(7, 3): 1}, "A65V1", codes, descriptors_quantization=Quantization(0.5, 10))
    # x = 7 is 7/16 of the way to the next cell: 100 × 9/16 rounds to 56, and 10 × 7/16 to 4.
    np.testing.assert_allclose(features.descriptors, [np.array([56, 4]) / math.hypot(56, 4)], rtol=1e-6)


def test_output_rounding():
    assert decode_peaks({(12, 12): 1}, "A65V1", descriptor_type=np.int8).descriptors.tolist() == [
        [64] * 4
    ]  # 63.5, to even
    three_four = np.tile(np.float32([3, -4]), (3, 3, 1))
    assert decode_peaks({(12, 12): 1}, "A65V1", three_four, bfloat16).descriptors.astype(float).tolist() == [
        [0.6015625, -0.80078125]
    ]


@pytest.mark.parametrize("profile", ["A65V1", "LightGlueV1", "MagicLeapDemoV1"])
def test_subpixel_position_is_the_centroid_of_the_scores(profile):
    features = decode_peaks({(12, 12): math.log(3), (13, 12): 0}, profile, subpixel=True)
    np.testing.assert_allclose(features.keypoints, [[12.25, 12]], atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_descriptor_is_an_error_only_where_it_is_used(value):
    descriptors = np.ones((3, 3, 4), "f4")
    descriptors[2, 2, 1] = value
    assert len(decode_peaks({(4, 4): 1}, "LightGlueV1", descriptors)) == 1
    with pytest.raises(CoreError) as error:
        decode_peaks({(18, 18): 1}, "LightGlueV1", descriptors)
    assert (error.value.code, error.value.port) == (ErrorCode.INVALID_CONTENT, "descriptors")


def test_decode_reads_numpy_views_in_place():
    rng = np.random.default_rng(1)
    wide, planar = rng.normal(0, 3, (1, 4, 5, 80)).astype("f4"), rng.normal(size=(1, 9, 4, 5)).astype("f4")
    views = wide[..., :65], planar.transpose(0, 2, 3, 1)
    params = Params(profile="LightGlueV1", model_width=40, model_height=32, topk_capacity=10**9)
    features, expected = decode(*views, params), decode(*(view.copy() for view in views), params)
    assert len(features)
    np.testing.assert_array_equal(features.descriptors, expected.descriptors)


def test_the_exponential_is_within_an_ulp_from_underflow_to_overflow():
    x = np.r_[0, -np.inf, -745.2, 709.7, np.random.default_rng(0).uniform(-1, 1, 100_000) ** 3 * 709]
    actual = numba.vectorize(["float64(float64)"])(lambda value: exp(value))(x)
    assert np.abs(actual.view(np.int64) - np.array([math.exp(value) for value in x]).view(np.int64)).max() <= 1
