import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.features import compute_repeatability

from superpoint_ros import Extractor, Matcher
from superpoint_ros.errors import ModelError
from superpoint_ros.models.metadata import METADATA_KEY

RNG = np.random.default_rng(0)
FILTERS = {name: RNG.normal(0, 1, (size, 1, 8, 8)).astype(np.float32) for name, size in (("a", 24), ("b", 65))}
FILTERS = {name: filters - filters.mean((2, 3), keepdims=True) for name, filters in FILTERS.items()}


def export_model(path, shape=("n", 1, "h", "w"), half=False, scale=1, after=None, heads="ab"):
    """One strided convolution for each head. `after` gives further operators for a head."""
    last, kind = shape[-1] == 1, TensorProto.FLOAT16 if half else TensorProto.FLOAT
    nodes = [helper.make_node("Transpose", ["in"], ["image"], perm=[0, 3, 1, 2] if last else [0, 1, 2, 3])]
    constants = {name: (FILTERS[name] / scale).astype(np.float16 if half else np.float32) for name in heads}
    constants |= {"step": np.float32(0.08), "zero": np.uint8(128), "pair": np.array([2, 3])}
    outputs = []
    for name in heads:
        steps = [("Conv", [name], {"strides": [8, 8]}), *(after or {}).get(name, [])]
        steps += [("Transpose", [], {"perm": [0, 2, 3, 1]})] * last
        value = "image"
        for index, (operator, inputs, attributes) in enumerate(steps):
            nodes.append(helper.make_node(operator, [value, *inputs], [value := f"{name}{index}"], **attributes))
        outputs.append(helper.make_empty_tensor_value_info(value))
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "net", [helper.make_tensor_value_info("in", kind, shape)], outputs, tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


QUANTIZED = dict.fromkeys("ab", (("QuantizeLinear", ["step", "zero"], {}),))
FORMS = {
    "other order": {"heads": "ba"},
    "NHWC": {"shape": ("n", "h", "w", 1)},
    "FP16": {"half": True},
    "fixed batch": {"shape": (2, 1, "h", "w")},
    "fixed size": {"shape": (1, 1, 256, 320)},
    "quantized": {"after": QUANTIZED},
    "quantized NHWC": {"after": QUANTIZED, "shape": (1, "h", "w", 1)},
    "input to 255": {"scale": 255},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_one_network_gives_its_features(tmp_path, frames, form):
    plain = Extractor(export_model(tmp_path / "plain.onnx"), max_keypoints=100)(frames[0])
    model = export_model(tmp_path / "form.onnx", **FORMS[form])
    other = Extractor(model, max_keypoints=200, input_max=FORMS[form].get("scale"))(frames[0])
    assert other.descriptor_space != plain.descriptor_space
    assert compute_repeatability(plain.keypoints, other.keypoints, within=0.3) > 0.85
    assert np.median((plain.descriptors @ other.descriptors.T).max(1)) > 0.99


def test_a_frame_larger_than_a_fixed_size_is_shrunk_to_fit(tmp_path, frames):
    points = Extractor(export_model(tmp_path / "m.onnx", shape=(1, 1, 120, 200)))(frames[0]).keypoints
    assert (points.max(0) > [290, 210]).all()
    assert (points.max(0) < [320, 240]).all()


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"after": {"b": [("Softmax", [], {"axis": 1})]}}, "decoding baked in"),
        (
            {"after": {"b": [("NonZero", [], {}), ("Transpose", [], {}), ("Gather", ["pair"], {"axis": 1})]}},
            "decoding baked in",
        ),
        ({"heads": "a"}, "is no SuperPoint"),
    ],
)
def test_a_file_without_raw_heads_is_named(tmp_path, form, cause):
    with pytest.raises(ModelError, match=cause):
        Extractor(export_model(tmp_path / "m.onnx", **form))


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    model = onnx.load(export_model(tmp_path / "m.onnx"))
    helper.set_model_props(model, {METADATA_KEY: '{"format": 2}'})
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(ModelError, match="upgrade"):
        Extractor(tmp_path / "m.onnx")


@pytest.mark.parametrize("name", ["sp_mbv1_b1", "sp_mbv1_b2", "sp_squeeze_b1"])
def test_real_exports_work_as_they_are(data, real_frames, name):
    extractor = Extractor(data / "models" / f"{name}.onnx")
    assert len(Matcher().match(extractor(real_frames[0]), extractor(real_frames[1]))) > 300


def test_describe_counts_multiply_accumulates(superpoint, tmp_path):
    status, text = superpoint("models", "describe", export_model(tmp_path / "m.onnx"))
    assert status == 0
    assert f"{640 * 480 * (65 + 24) / 1e9:.3f}" in text.split("total")[1]
    assert "Apache-2.0" in superpoint("models", "describe")[1]
