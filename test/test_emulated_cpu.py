"""The results on other CPUs, under QEMU. Without VNNI, for example, x86 silently saturates sums of 8-bit products."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

from superpoint_ros.models.model import Model
from superpoint_ros.models.registry import list_bundled_models

ARM_ROOT = os.environ.get("SUPERPOINT_ARM_ROOT", "")
SCRIPT = """if True:
    import sys, numpy, onnxruntime
    for path, result in zip(sys.argv[2::2], sys.argv[3::2]):
        outputs = onnxruntime.InferenceSession(path).run(None, dict(numpy.load(sys.argv[1])))
        numpy.savez(result, *outputs)"""
HASWELL = pytest.param(
    ["qemu-x86_64", "-cpu", "Haswell", sys.executable],
    id="Haswell",
    marks=pytest.mark.skipif(
        platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
    ),
)
CORTEX_A76 = pytest.param(
    ["qemu-aarch64", "-cpu", "cortex-a76", "-L", ARM_ROOT, f"{ARM_ROOT}/usr/bin/python3", "-E"],
    id="Cortex-A76",
    marks=pytest.mark.skipif(not ARM_ROOT, reason="needs SUPERPOINT_ARM_ROOT, made by .ci/install-arm-python"),
)


@pytest.mark.parametrize("emulated_python", [HASWELL, CORTEX_A76])
def test_every_bundled_model_gives_the_same_tensors(tmp_path, frames, emulated_python):
    image = frames[0][:64, :128].copy()
    image[:, 64:] = (image[:, 64:] > np.median(image[:, 64:])) * 255  # the largest products that an image can cause
    models = {tmp_path / f"{name}.npz": Model(name) for name in list_bundled_models()}
    feed = Model("default").make_input_feed(image)
    np.savez(tmp_path / "feed.npz", **feed)
    files = [file for result, model in models.items() for file in (model.path, result)]
    subprocess.run([*emulated_python, "-c", SCRIPT, tmp_path / "feed.npz", *files], check=True)
    for result, model in models.items():
        for emulated, native in zip(np.load(result).values(), model.session.run(None, feed), strict=True):
            np.testing.assert_array_equal(emulated, native)
