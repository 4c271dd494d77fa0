"""The TensorRT provider's configuration, which needs no GPU."""

import numpy as np
import pytest

from superpoint_ros.models.image_input import ImageInput
from superpoint_ros.models.model import Model
from superpoint_ros.models.registry import find_model
from superpoint_ros.models.session import open_session
from superpoint_ros.models.tensorrt import configure_tensorrt

PATH = find_model("base-v2", True)


@pytest.fixture
def configure(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    image_input = ImageInput.from_session(open_session(PATH), PATH)
    return lambda version: configure_tensorrt(PATH, "hash", image_input, 32, 2050, version)


def test_the_shape_profile_covers_every_padded_size(configure):
    model, options = configure(10)
    shapes = [options[f"trt_profile_{name}_shapes"].split(":")[1] for name in ("min", "opt", "max")]
    assert shapes == ["1x1x32x32", "1x1x480x640", "1x1x2080x2080"]
    assert (model, options["trt_fp16_enable"], options["trt_engine_cache_enable"]) == (PATH, True, True)


def test_an_unwritable_cache_directory_disables_the_engine_cache(configure, tmp_path):
    (tmp_path / "cache").touch()
    assert "trt_engine_cache_enable" not in configure(10)[1]


def test_a_strongly_typed_tensorrt_gets_an_equivalent_fp16_graph(configure, frames):
    onnx = pytest.importorskip("onnx", reason="needs the models extra")
    model, options = configure(11)
    assert "trt_fp16_enable" not in options
    weights = [tensor for tensor in onnx.load_from_string(model).graph.initializer if len(tensor.dims) == 4]
    assert {tensor.data_type for tensor in weights} == {onnx.TensorProto.FLOAT16}
    original = Model(str(PATH))
    feed = original.make_input_feed(frames[0][:64, :96])
    for actual, expected in zip(open_session(model).run(None, feed), original.session.run(None, feed), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.1)
