import json
from importlib.util import find_spec

import pytest

from superpoint_ros.bench import python as python_bench
from superpoint_ros.bench.core import TYPES
from superpoint_ros.core import Profile

SWEEP_ROWS = ("jpeg", "bayer_rggb8", "A65V1", "two threads")


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr("superpoint_ros.bench.timing.ROUNDS", 1)
    monkeypatch.setattr("superpoint_ros.bench.timing.ROUND_SECONDS", 0)


def test_bench_times_each_stage_beside_orb(superpoint):
    status, text = superpoint("bench", "--size", "160x120", "--json")
    timings = {timing["name"].strip(): timing for timing in json.loads(text)}
    assert status == 0
    assert timings.keys() >= {"image to features", "network", "core", "match two frames"}
    assert all(timing["ms"] > 0 and timing["orb_ms"] > 0 for timing in timings.values())


def test_bench_goes_through_every_interface(superpoint, monkeypatch):
    monkeypatch.setattr(python_bench, "CHANGES", {k: v for k, v in python_bench.CHANGES.items() if k in SWEEP_ROWS})
    monkeypatch.setattr("superpoint_ros.bench.extract.MAX_FRAMES", 20)
    if find_spec("rclpy"):
        monkeypatch.setattr("superpoint_ros.bench.node.DURATION_SECONDS", 1)
    parts = "--sweep", "--original", "--extract", *(("--node", 20) if find_spec("rclpy") else ())
    status, text = superpoint("bench", "--size", "96x64", "--max-keypoints", 50, "--json", *parts)
    figures = {timing["name"]: timing["figures"] for timing in json.JSONDecoder().raw_decode(text)[0]}
    assert status == 0
    assert all(0 < figures[name]["percent_outside_network"] < 100 for name in SWEEP_ROWS)
    assert figures["original SuperPoint"]["times_ours"] > 0
    assert figures["extract 20 frames"]["peak_mb"] > 0
    assert not find_spec("rclpy") or figures["node at 20 Hz"]["percent_lost"] < 100


def test_bench_times_the_core_for_each_profile_and_layout(superpoint, monkeypatch):
    monkeypatch.setattr("superpoint_ros.bench.core.TYPES", {name: TYPES[name] for name in ("fp32", "int8")})
    status, text = superpoint("bench", "--size", "96x64", "--core", "--json")
    timings = {timing["name"]: timing for timing in json.loads(text)}
    assert status == 0
    for profile in Profile:
        for case in ("fp32 dense", "fp32 channels first", "int8 tiled", "worst: huge radius"):
            assert timings[f"{profile.value} {case}"]["preparation_ms"] > 0
