"""The core against the plain reference, over profile, type, layout and size."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import core_reference as reference
from support.core_buffers import GuardedBuffer, pack_tensor
from support.features import assert_features_equal

from superpoint_ros import core

PROFILES = [profile.value for profile in core.Profile]
TYPES = [np.dtype(np.float32), np.dtype(bfloat16), np.dtype(np.int8), np.dtype(np.uint8)]
STORAGE = [
    (dtype, layout)
    for dtype in TYPES
    for layout in ("contiguous", "channels first", "strided", "blocked", "tiled")
    if dtype != np.float32 or layout not in ("blocked", "tiled")
]


def make_random_tensor(rng, shape, dtype):
    is_coarse = rng.random() < 0.4  # few distinct values, so many ties
    if dtype.itemsize > 1:
        values = rng.normal(0, rng.choice([1, 3, 30]), shape)
        return (values.round() if is_coarse else values).astype(dtype), None
    codes = np.iinfo(dtype)
    values = (
        rng.choice([codes.min, 3, codes.max], shape) if is_coarse else rng.integers(codes.min, codes.max + 1, shape)
    )
    scale, reciprocal = rng.uniform(0.005, 0.3), bool(rng.integers(2))
    zero_point = int(rng.integers(codes.min, codes.max + 1))
    return values.astype(dtype), core.Quantization(1 / scale if reciprocal else scale, zero_point, reciprocal)


def check_against_reference(
    logits, descriptors, params, rng, layouts=("contiguous", "contiguous"), out_type=np.float32, mask=None
):
    specs, contents = zip(*map(pack_tensor, (logits, descriptors), layouts, (rng, rng)), strict=True)
    out_specs = core.output_specs(params.topk_capacity, descriptors.shape[2], out_type)
    plan = core.check_inference(core.Request(specs, out_specs, params))
    assert [port.nbytes for port in plan.inputs] == [len(content) for content in contents]
    inputs, outputs = (
        [GuardedBuffer(c) for c in contents],
        [GuardedBuffer(b"\x55" * port.nbytes) for port in plan.outputs],
    )
    context = core.create_context(plan)
    for _ in range(2):  # scratch from the first run must not leak into the second
        count = core.execute(plan, context, [g.buffer for g in inputs], [g.buffer for g in outputs], mask)
    keypoints, scores, sampled, count_output = (
        g.buffer.view(s.dtype).reshape(s.shape) for g, s in zip(outputs, out_specs, strict=True)
    )

    expected = reference.decode(logits, descriptors, params, mask)
    assert count == count_output[0] == len(expected[1])
    np.testing.assert_array_equal(keypoints[:count], expected[0])
    np.testing.assert_array_equal(scores[:count], expected[1])
    np.testing.assert_array_equal(
        sampled[:count].astype(np.float32), reference.encode(expected[2], out_type).astype(np.float32)
    )
    assert not any(output[count:].view(np.uint8).any() for output in (keypoints, scores, sampled))
    assert all(g.is_intact() for g in inputs + outputs)
    assert [g.buffer.tobytes() for g in inputs] == list(contents)
    return count


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("case", range(len(STORAGE)))
def test_every_storage_matches_the_reference(profile, case):
    keypoint_count = 0
    for repeat in range(4):
        rng = np.random.default_rng([PROFILES.index(profile), case, repeat])
        (logit_type, logit_layout), (grid_type, grid_layout) = (
            STORAGE[case],
            STORAGE[(case * 5 + repeat * 7) % len(STORAGE)],
        )
        rows, columns, size = *rng.integers(1, 6, 2), rng.choice([1, 2, 15, 16, 33, 64, 100])
        logits, logits_q = make_random_tensor(rng, (rows, columns, 65), logit_type)
        descriptors, descriptors_q = make_random_tensor(rng, (rows, columns, size), grid_type)
        width, height = (max(8 * int(cells) - int(rng.choice([0, 0, 3, 9])), 5) for cells in (columns, rows))
        params = core.Params(
            profile=profile,
            model_width=width,
            model_height=height,
            topk_capacity=int(rng.choice([1, 7, 60])),
            detection_threshold=[None, 0, 0.01, 0.2][rng.integers(4)] if repeat else 0,
            nms_radius=int(rng.choice([-1, 0, 1, 2, 5, max(width, height)])),
            border_margin=int(rng.choice([-1, 0, 0, 2])) if repeat else 0,
            nms_refinement_rounds=int(rng.integers(4)),
            topk_chunks=int(rng.choice([1, 3, 32])),
            descriptor_grid=[None, None, "centred", "magicleap"][rng.integers(4)],
            logits_quantization=logits_q,
            descriptors_quantization=descriptors_q,
        )
        keypoint_count += check_against_reference(
            logits, descriptors, params, rng, (logit_layout, grid_layout), TYPES[rng.integers(3)]
        )
    assert keypoint_count


@pytest.mark.parametrize("seed", range(24))
def test_mask_ties_and_spread_match_the_reference(seed):
    rng = np.random.default_rng(seed)
    logits, descriptors = rng.normal(0, 2, (5, 6, 65)).round().astype("f4"), rng.normal(size=(5, 6, 8)).astype("f4")
    params = core.Params(
        profile=PROFILES[seed % 3],
        model_width=47,
        model_height=40,
        topk_capacity=int(rng.integers(1, 40)),
        nms_radius=int(rng.integers(4)),
        break_ties=bool(rng.integers(2)),
        spread_grid=[None, (3, 2), (9, 9)][rng.integers(3)],
    )
    assert check_against_reference(logits, descriptors, params, rng, mask=rng.random((40, 47)) < 0.7)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("seed", range(6))
def test_extreme_logits_match_the_reference(profile, seed):
    rng = np.random.default_rng(seed)
    logits = rng.choice([0, -87.5, -100, -103.9, -104, -745, 88, 709], (3, 3, 65), p=[0.02, *[0.19] * 5, 0.02, 0.01])
    logits.flat[rng.integers(logits.size, size=6)] = [np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38]
    params = core.Params(
        profile=profile,
        model_width=24,
        model_height=24,
        topk_capacity=600,
        detection_threshold=0,
        nms_radius=seed % 2,
        border_margin=0,
    )
    assert check_against_reference(logits.astype("f4"), np.ones((3, 3, 2), "f4"), params, rng)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    "quantization", [core.Quantization(5e-324), core.Quantization(5e-324, 0, True), core.Quantization(1e36)]
)
def test_extreme_logit_scales_match_the_reference(profile, quantization):
    rng = np.random.default_rng(0)
    logits = rng.integers(-2, 1, (2, 2, 65)).astype(np.int8)
    params = core.Params(
        profile=profile, model_width=16, model_height=16, topk_capacity=99, logits_quantization=quantization
    )
    assert check_against_reference(logits, np.ones((2, 2, 1), "f4"), params, rng)


@pytest.mark.parametrize(("size", "magnitude"), [(65535, 1), (300, 3e38), (5, 1e-13), (5, 1e-42), (5, 0)])
def test_long_huge_and_tiny_descriptors_match_the_reference(size, magnitude):
    rng = np.random.default_rng(size)
    logits, descriptors = rng.normal(0, 3, (2, 2, 65)), rng.uniform(-1, 1, (2, 2, size)) * magnitude
    params = core.Params(profile="A65V1", model_width=16, model_height=16, topk_capacity=3)
    assert check_against_reference(logits.astype("f4"), descriptors.astype("f4"), params, rng)


@pytest.mark.parametrize("dtype", TYPES[2:])
@pytest.mark.parametrize("layout", ["contiguous", "tiled"])
@pytest.mark.parametrize(
    ("scale", "reciprocal"),
    [(5e-324, False), (1e-45, False), (1e-38, False), (1e-13, False), (1.33e36, False), (1e-36, True), (1e300, True)],
)
def test_extreme_descriptor_scales_match_the_reference(dtype, layout, scale, reciprocal):
    rng, codes = np.random.default_rng(0), np.iinfo(dtype)
    descriptors = rng.integers(codes.min, codes.max + 1, (2, 2, 40)).astype(dtype)
    params = core.Params(
        profile="LightGlueV1",
        model_width=16,
        model_height=16,
        topk_capacity=9,
        border_margin=0,
        descriptors_quantization=core.Quantization(scale, int(codes.min), reciprocal),
    )
    assert check_against_reference(
        rng.normal(0, 3, (2, 2, 65)).astype("f4"), descriptors, params, rng, ("contiguous", layout)
    )


def test_a_zero_point_code_stays_zero_when_the_reciprocal_scale_overflows():
    logits, quantization = np.zeros((1, 1, 65), "f4"), core.Quantization(1e-300, 7, reciprocal=True)
    params = core.Params(
        profile="LightGlueV1",
        model_width=8,
        model_height=8,
        topk_capacity=1,
        border_margin=0,
        descriptors_quantization=quantization,
    )
    assert core.decode(logits, np.full((1, 1, 20), 7, np.int8), params).descriptors.tolist() == [[0] * 20]
    with pytest.raises(core.CoreError, match="NaN or infinity"):
        core.decode(logits, np.full((1, 1, 20), 8, np.int8), params)


@pytest.mark.parametrize("profile", PROFILES)
def test_thresholds_at_and_next_to_a_score_follow_the_reference(profile):
    rng = np.random.default_rng(0)
    logits, descriptors = rng.normal(0, 3, (3, 3, 65)).astype("f4"), np.ones((3, 3, 1), "f4")
    params = core.Params(
        profile=profile, model_width=24, model_height=24, topk_capacity=576, nms_radius=0, border_margin=0
    )
    scores = reference.decode(logits, descriptors, params)[1]
    for score in scores[:: len(scores) // 8]:
        for threshold in (np.nextafter(score, np.float32(0)), score):
            actual = core.decode(logits, descriptors, replace(params, detection_threshold=float(threshold))).scores
            is_kept = scores >= threshold if profile == "MagicLeapDemoV1" else scores > threshold
            np.testing.assert_array_equal(actual, scores[is_kept])


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("seed", range(12))
def test_skipping_cells_never_changes_the_result(profile, seed, monkeypatch):
    """One Decoder, over frames whose strong cells differ, against new ones that score every cell."""
    rng = np.random.default_rng(seed)
    quantization = core.Quantization(0.1, 128) if seed % 2 else None
    params = core.Params(
        profile=profile,
        model_width=int(rng.integers(130, 161)),
        model_height=int(rng.integers(100, 121)),
        topk_capacity=int(rng.choice([1, 20, 80])),
        detection_threshold=[None, 0][rng.integers(2)],
        nms_radius=int(rng.choice([0, 2, 4, 9, 17])),
        nms_refinement_rounds=int(rng.integers(3)),
        logits_quantization=quantization,
        break_ties=bool(rng.integers(2)),
        subpixel=True,
    )
    descriptors = rng.normal(size=(15, 20, 8)).astype("f4")
    frames = []
    for _ in range(4):
        logits = rng.normal(0, rng.choice([0.3, 2]), (15, 20, 65)) + rng.normal(-4, 3, (15, 20, 1))
        logits[..., 64] = 0
        frames.append(np.clip(10 * logits + 128, 0, 255).astype(np.uint8) if quantization else logits.astype("f4"))
    monkeypatch.setattr("superpoint_ros.core.context.EXTRA_CELLS", 0)
    decoder = core.Decoder((frames[0], descriptors), params)
    monkeypatch.setattr("superpoint_ros.core.context.EXTRA_CELLS", 10**6)
    for logits in frames:
        mask = rng.random((params.model_height, params.model_width)) < rng.choice([0.5, 1])
        expected = core.Decoder((logits, descriptors), params).decode(logits, descriptors, mask)
        assert len(expected)
        assert_features_equal(decoder.decode(logits, descriptors, mask), expected)


@pytest.mark.parametrize("radius", [1, 4, 9, 20])
@pytest.mark.parametrize("threshold", [0, 0.05, 0.5])
def test_sparse_and_dense_suppression_match_the_reference(radius, threshold):
    rng = np.random.default_rng(radius)
    logits = rng.normal(0, 2.5, (4, 18, 65)).round().astype("f4")
    params = core.Params(
        profile="LightGlueV1",
        model_width=139,
        model_height=31,
        topk_capacity=999,
        detection_threshold=threshold,
        nms_radius=radius,
        border_margin=0,
        break_ties=radius == 4,
    )
    assert check_against_reference(logits, np.ones((4, 18, 1), "f4"), params, rng)
