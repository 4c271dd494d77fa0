"""Start-up options, failures and signals, each of which needs a process of its own."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from superpoint_ros.messages import cdr

pytest.importorskip("rclpy", reason="needs rclpy")
from rclpy.qos import ReliabilityPolicy
from support.node_driver import BEST_EFFORT, ERROR

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"model": "nowhere.onnx"}, "nowhere.onnx"),
        ({"max_keypoints": 0}, "max_keypoints"),
        ({"qos_overrides./image.subscription.reliability": "always"}, "qos_overrides./image"),
    ],
)
def test_a_failed_start_names_the_cause_and_exits_with_status_1(ros, parameters, cause):
    assert ros.run_node(**parameters).wait(120) == 1
    assert cause in ros.log


def test_qos_overrides_apply_and_sigterm_ends_the_node_cleanly(ros, frames):
    overrides = {
        "qos_overrides./features.publisher.reliability": "best_effort",
        "qos_overrides./camera.subscription.reliability": "best_effort",
        "qos_overrides./image.subscription.depth": 3,
    }
    arguments = "--params-file", str(ROOT / "config/superpoint.yaml"), "-r", "image:=camera"
    process, camera = ros.run_node("superpoint_node", *arguments, **overrides), ros.create_camera("camera")
    ros.wait_for_log("active")
    ros.publish_and_wait(camera, ros.make_image(frames[0]), ros.collect_messages("features", qos=BEST_EFFORT))
    endpoints = ros.node.get_publishers_info_by_topic("/features") + ros.node.get_subscriptions_info_by_topic("/camera")
    assert [endpoint.qos_profile.reliability for endpoint in endpoints] == [ReliabilityPolicy.BEST_EFFORT] * 2
    assert ros.log.count("parameter ignored") == 1
    assert "qos_overrides./image.subscription.depth names no endpoint" in ros.log
    camera.publish(cdr.serialize(ros.make_image(frames[0])))
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 0


def test_a_programming_error_is_not_a_bad_frame_and_sigint_ends_a_blocked_worker(ros, frames, tmp_path):
    script = """
import time
from superpoint_ros.nodes import extractor_node, main

def process_frame(self, frame):
    if frame[0].message.width == 8:
        print("blocked", flush=True)
        time.sleep(600)
    raise ValueError("a fault in our code")

extractor_node.ExtractorNode.configure_processing = lambda self: None
extractor_node.ExtractorNode.start_processing = lambda self: None
extractor_node.ExtractorNode.has_subscribers = lambda self: True
extractor_node.ExtractorNode.get_diagnostic_values = lambda self: {}
extractor_node.ExtractorNode.process_frame = process_frame
main.superpoint_node()
"""
    log_path = tmp_path / "faulty.log"
    with log_path.open("wb") as log_file:
        process = subprocess.Popen([sys.executable, "-c", script], stdout=log_file, stderr=log_file, cwd=ROOT)
    ros.processes.append(process)
    camera, statuses = ros.create_camera(), ros.collect_diagnostics()
    image = cdr.serialize(ros.make_image(frames[0]))
    ros.retry_until(lambda: statuses and statuses[-1]["internal_errors"] != "0", lambda: camera.publish(image))
    assert (statuses[-1]["bad"], statuses[-1]["level"]) == ("0", ERROR)
    assert "internal error" in statuses[-1]["message"]
    assert "Traceback" in log_path.read_text()
    camera.publish(cdr.serialize(ros.make_image(frames[0][:8, :8].copy())))
    ros.wait_until(lambda: "blocked" in log_path.read_text(), "the blocked worker")
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 0


@pytest.mark.parametrize(("handler", "expected"), [("SIG_DFL", "True"), ("SIG_IGN", "False")])
def test_sighup_requests_a_stop_except_under_nohup(handler, expected):
    script = f"""
import signal
from superpoint_ros.nodes.main import _install_signal_handlers
signal.signal(signal.SIGHUP, signal.{handler})
stop_requested = _install_signal_handlers()
signal.raise_signal(signal.SIGHUP)
print(stop_requested.wait({10 if handler == "SIG_DFL" else 0.2}), flush=True)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == expected
