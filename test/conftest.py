import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from superpoint_ros import Extractor
from superpoint_ros.scenes import moving_scene

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


@pytest.fixture(scope="session")
def data():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real test data in ../shared/data")
    return SHARED / "data"


@pytest.fixture(scope="session")
def real_frames(data):
    files = sorted((data / "sequences/euroc_mh05/images").iterdir())[:6]
    return [cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in files]


@pytest.fixture(scope="session")
def frames():
    return moving_scene(8, (320, 240), seed=77)


@pytest.fixture(scope="session")
def extractor():
    return Extractor()


@pytest.fixture
def image_directory(tmp_path, frames):
    path = tmp_path / "frames"
    path.mkdir()
    for index, frame in enumerate(frames, start=7):  # crosses from one digit to two
        cv2.imwrite(str(path / f"frame{index}.png"), frame)
    return path


@pytest.fixture
def superpoint(capfd, monkeypatch):
    """Run the command in this process, and return its exit status and everything that it printed."""
    from superpoint_ros.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["superpoint", *map(str, arguments)])
        threads = cv2.getNumThreads()
        with pytest.raises(SystemExit) as exit_info:
            main()
        cv2.setNumThreads(threads)
        text, code = "".join(capfd.readouterr()), exit_info.value.code or 0
        return (1, text + code) if isinstance(code, str) else (code, text)

    return run


@pytest.fixture
def python():
    """Run a script in a new process, and return what it printed."""

    def run(script, *arguments, **environment):
        command = [sys.executable, "-c", script, *map(str, arguments)]
        result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, cwd=ROOT)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def ros(tmp_path):
    pytest.importorskip("rclpy", reason="needs rclpy")
    from support.node_driver import NodeTestDriver

    driver = NodeTestDriver(tmp_path)
    yield driver
    driver.close()
    print(driver.log)
    assert "Traceback" not in driver.log
