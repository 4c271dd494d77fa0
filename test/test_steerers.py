"""Matching at any roll, and how steerers are fitted, stored and found."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from superpoint_ros import Extractor, Matcher
from superpoint_ros.errors import InputError
from superpoint_ros.matching.frame_matcher import FrameMatcher
from superpoint_ros.messages.steerers import decode_steerers, encode_steerers
from superpoint_ros.models.registry import list_bundled_models
from superpoint_ros.steerers import get_steerers, load_bundled_steerers, load_or_fit_steerers


@pytest.fixture(scope="module")
def rotate(extractor, frames):
    """Return the features of a square image rotated by some degrees, and the affine map to it."""

    def extract_rotated(degrees):
        affine = cv2.getRotationMatrix2D((119.5, 119.5), degrees, 1)
        return extractor(cv2.warpAffine(frames[0][:, :240], affine, (240, 240), flags=cv2.INTER_CUBIC)), affine

    return extract_rotated


def count_correct_matches(a, b, affine):
    i, j = Matcher().match(a, b).T
    is_correct = np.linalg.norm(a.keypoints[i] @ affine[:, :2].T + affine[:, 2] - b.keypoints[j], axis=1) < 3
    assert is_correct.sum() >= 0.9 * len(i)
    return is_correct.sum()


@pytest.mark.parametrize("degrees", [45, 100, 180, 255])
def test_matching_holds_at_any_roll(rotate, degrees):
    upright = rotate(0)[0]
    assert count_correct_matches(upright, *rotate(degrees)) > 0.7 * count_correct_matches(upright, *rotate(3)) > 100


def test_tracks_follow_sudden_and_sustained_rolls(rotate):
    matcher = Matcher()
    counts = [len(matcher(rotate(degrees)[0])) for degrees in (0, 3, 120, 240, 243, 63)]
    assert min(counts[1:]) > 0.6 * counts[1] > 100


def test_features_without_steerers_find_the_bundled_ones_or_match_upright(rotate):
    a, (b, affine) = replace(rotate(0)[0], steerers=None), rotate(180)
    assert count_correct_matches(a, replace(b, steerers=None), affine) > 100
    a, b = (replace(features, descriptor_space="unknown", steerers=None) for features in (a, b))
    assert count_correct_matches(a, b, affine) == 0
    assert not FrameMatcher()(a, 0).has_steerers


@pytest.mark.parametrize("name", list_bundled_models())
def test_every_bundled_model_has_bundled_steerers(name):
    assert load_bundled_steerers(Extractor(name).descriptor_space) is not None, "run benchmarks/fit_steerers.py"


def test_other_models_get_steerers_fitted_and_cached(rotate, extractor, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(64, 64)))[0].astype(np.float32)

    def convert(features):
        return replace(features, descriptors=features.descriptors @ basis, descriptor_space="../other")

    steerers = load_or_fit_steerers("../other", lambda image: convert(extractor(image)))
    a, (b, affine) = rotate(0)[0], rotate(135)
    count = count_correct_matches(*(replace(convert(features), steerers=steerers) for features in (a, b)), affine)
    assert count > 0.9 * count_correct_matches(a, b, affine)
    np.testing.assert_array_equal(load_or_fit_steerers("../other", None), steerers)
    (path,) = tmp_path.glob("superpoint_ros/steerers/*")
    path.write_bytes(path.read_bytes()[:200])
    empty = extractor(np.zeros((32, 32), np.uint8))
    assert load_or_fit_steerers("../other", lambda image: empty).shape == steerers.shape


def test_the_text_form_is_lossless(rotate):
    steerers = get_steerers(rotate(0)[0])
    np.testing.assert_array_equal(decode_steerers(encode_steerers(steerers)), steerers)


@pytest.mark.parametrize("text", ["", "11,64,AAAA", "1,2,????", "-1,2,AAAAAA==", "0,0,", "1,99999999999999999999,AA=="])
def test_damaged_text_is_an_error(text):
    with pytest.raises(InputError, match="steerers"):
        decode_steerers(text)


def test_steerers_of_another_size_are_an_error(rotate):
    with pytest.raises(InputError, match="do not fit"):
        Matcher()(replace(rotate(0)[0], steerers=np.ones((11, 8, 8), np.float32)))
