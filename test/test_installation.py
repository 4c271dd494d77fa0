import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from superpoint_ros.extras import EXTRAS

ROOT = Path(__file__).parents[1]


def run_without(module, *arguments):
    script = f"import sys; sys.modules[{module!r}] = None; from superpoint_ros.cli.main import main; main()"
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)


def test_the_parameter_file_and_page_are_up_to_date():
    for path, content in runpy.run_path(str(ROOT / "docs/generate.py"))["FILES"].items():
        assert path.read_text(encoding="utf-8") == content(), "run docs/generate.py"


@pytest.mark.parametrize(
    ("module", "command", "output", "extra"),
    [
        ("h5py", "extract", "o.h5", "export"),
        ("matplotlib", "eval", "o", "report"),
        ("torch", "train", "o.onnx", "train"),
    ],
)
def test_a_command_names_the_extra_that_it_needs(tmp_path, image_directory, module, command, output, extra):
    result = run_without(
        module, command, *["--images"] * (command == "train"), image_directory, "-o", tmp_path / output
    )
    assert result.returncode == 1
    command = shlex.split(result.stderr.partition(": run ")[2])
    assert command == [sys.executable, "-m", "pip", "install", *EXTRAS[extra], f"numpy=={np.__version__}"]
    assert "Traceback" not in result.stderr


def test_onnx_runtime_keeps_no_telemetry(tmp_path):
    script = "import superpoint_ros.models.model as m; m.Model('tiny')"
    subprocess.run([sys.executable, "-c", script], env={"HOME": tmp_path, "XDG_CACHE_HOME": tmp_path}, check=True)
    assert not list(tmp_path.glob("Microsoft"))


def test_help_loads_no_heavy_library():
    assert "extract" in run_without("numpy", "--help").stdout


def test_the_doctor_says_what_to_do():
    without_ros, broken = run_without("rclpy", "doctor"), run_without("onnxruntime", "doctor")
    assert without_ros.returncode == 0
    assert "source a ROS 2 distribution" in without_ros.stdout
    assert "keypoints in a generated frame" in without_ros.stdout
    assert broken.returncode == 1
    assert "README" in broken.stdout
