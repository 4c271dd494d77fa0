"""Refusals, borrowed threads, the floating-point environment, allocation and the compile cache."""

import ctypes
import ctypes.util
import platform
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from superpoint_ros import core
from superpoint_ros.core import CoreError, ErrorCode, Quantization, TensorSpec


def make_request(rows=2, columns=3, size=8, capacity=4, **options):
    params = core.Params(
        **{"profile": "A65V1", "model_width": 8 * columns, "model_height": 8 * rows, "topk_capacity": capacity}
        | options
    )
    inputs = [TensorSpec((rows, columns, 65), np.float32), TensorSpec((rows, columns, size), np.float32)]
    return core.Request(inputs, core.output_specs(4 if capacity < 1 else capacity, size), params)


def make_buffers(plan):
    rng = np.random.default_rng(0)
    inputs = [rng.normal(0, 3, port.spec.shape).round(1).astype("f4") for port in plan.inputs]
    return inputs, [np.full(port.spec.shape, 7, port.spec.dtype) for port in plan.outputs]


def make_large_plan(**options):
    return core.check_inference(make_request(120, 160, 128, 3000, **options))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("profile", "Reserved"),
        ("model_width", 0),
        ("model_height", 2.5),
        ("topk_capacity", 0),
        *(("detection_threshold", value) for value in (-0.1, 1.1, np.nan, np.inf, "0.1")),
        ("nms_radius", -2),
        ("nms_radius", 25),
        ("border_margin", 25),
        ("nms_refinement_rounds", -1),
        ("descriptor_grid", "other"),
        ("topk_chunks", 0),
        ("spread_grid", 4),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(CoreError) as error:
        core.check_inference(make_request(**{name: value}))
    assert (error.value.code, error.value.port) == (ErrorCode.INVALID_PARAMETER, name)


@pytest.mark.parametrize(
    ("port", "spec", "quantization"),
    [
        *(
            ("logits", TensorSpec(shape, "f4"), None)
            for shape in ((6, 65), (2, 2, 3, 65), (1, 1, 1, 1, 2, 3, 65), (2, 3, 64), (1, 3, 65))
        ),
        *(("descriptors", TensorSpec(shape, "f4"), None) for shape in ((3, 3, 8), (2, 3, 0), (2, 3, 65536))),
        ("logits", TensorSpec((2, 3, 65), np.float64), None),
        ("logits", TensorSpec((2, 3, 65), "f4"), Quantization(1)),
        *(
            ("descriptors", TensorSpec((2, 3, 8), "i1"), q)
            for q in (None, Quantization(0), Quantization(np.inf), Quantization(1, 128))
        ),
        ("descriptors", TensorSpec((2, 3, 8), "f4", core.MlaCBlocked()), None),
        ("logits", TensorSpec((2, 3, 65), bfloat16, core.MlaTiled(2, 2, 24)), None),
        *(
            ("descriptors", TensorSpec((2, 3, 8), "f4", core.Strided(s)), None)
            for s in ((200, 64, 4), (192, 64, 8), (48, 16, 4), (102, 34, 4))
        ),
    ],
)
def test_a_bad_input_spec_names_its_port(port, spec, quantization):
    request = make_request(**{f"{port}_quantization": quantization})
    request.inputs[port == "descriptors"] = spec
    with pytest.raises(CoreError) as error:
        core.check_inference(request)
    assert (error.value.code, error.value.port) == (ErrorCode.INVALID_TENSOR, port)


@pytest.mark.parametrize(
    ("index", "spec", "port"),
    [
        (0, TensorSpec((5, 2), "f4"), "keypoints"),
        (2, TensorSpec((4, 8), "u1"), "output_descriptors"),
        (3, TensorSpec((1,), "i8"), "count"),
    ],
)
def test_a_bad_output_spec_names_its_port(index, spec, port):
    request = make_request()
    request.outputs[index] = spec
    with pytest.raises(CoreError, match=f"^{port}: "):
        core.check_inference(request)


@pytest.mark.parametrize(
    ("index", "corrupt", "message"),
    [
        (0, lambda b: b[0].ravel()[:-1], "logits: the buffer has 1556 bytes"),
        (0, lambda b: b[0].astype("f8"), "logits: the array holds float64"),
        (0, lambda b: b[0].transpose(2, 0, 1).copy(), "logits: the array's shape"),
        (1, lambda b: b[1][:, ::-1], "descriptors: the array's strides"),
        (1, lambda b: np.zeros(999, np.uint8)[1:], "descriptors: the buffer is not aligned"),
        (1, lambda b: None, "descriptors: not a contiguous buffer"),
        (3, lambda b: b[2].ravel()[4:], "scores: the buffer overlaps keypoints"),
        (4, lambda b: b[0].ravel()[100:], "output_descriptors: the buffer overlaps logits"),
        (5, lambda b: bytes(4), "count: the buffer is read-only"),
    ],
)
def test_a_bad_buffer_is_refused_before_any_write(index, corrupt, message):
    plan = core.check_inference(make_request())
    inputs, outputs = make_buffers(plan)
    bound = inputs + outputs
    bound[index] = corrupt(bound)
    with pytest.raises(CoreError, match=message):
        core.execute(plan, core.create_context(plan), bound[:2], bound[2:])
    assert all((output == 7).all() for output in outputs)


def test_inputs_may_share_read_only_storage():
    plan = core.check_inference(make_request())
    inputs, outputs = make_buffers(plan)
    shared = inputs[0].tobytes()
    assert core.execute(plan, core.create_context(plan), [shared, shared], outputs) == 4


def test_a_plan_is_immutable_and_owns_its_contexts():
    request = make_request()
    plan, other_plan = core.check_inference(request), core.check_inference(request)
    request.inputs.clear()
    with pytest.raises(FrozenInstanceError):
        plan.params.topk_capacity = 5
    with pytest.raises(CoreError, match="context: it was not created from this plan"):
        core.execute(plan, core.create_context(other_plan), *make_buffers(plan))


def test_the_count_is_not_published_after_a_content_failure():
    plan = core.check_inference(make_request())
    inputs, outputs = make_buffers(plan)
    inputs[1][:] = np.nan
    with pytest.raises(CoreError):
        core.execute(plan, core.create_context(plan), inputs, outputs)
    assert outputs[3] == 7


def test_executable():
    executable = core.make_executable(make_request(), core.Target.A65)
    assert executable.execute(executable.create_context(), *make_buffers(executable.plan)) == 4
    with pytest.raises(CoreError) as error:
        core.make_executable(make_request(), core.Target.EV74)
    assert error.value.code == ErrorCode.UNSUPPORTED_TARGET


@pytest.mark.parametrize("profile", core.Profile)
def test_results_are_identical_for_any_worker_count(profile, monkeypatch):
    monkeypatch.setattr("superpoint_ros.core.context.VALUES_PER_TASK", 2**16)  # reaches the most tasks at this size
    plan = make_large_plan(profile=profile, subpixel=True, nms_radius=7)
    inputs, expected = make_buffers(plan)
    assert core.execute(plan, core.create_context(plan), inputs, expected) == 3000
    calls = []

    def run_in_reverse(count, workers, task):
        calls.append((count, workers))
        for index in reversed(range(count)):
            task(index)

    with ThreadPoolExecutor(3) as pool:
        for services in (
            core.services_from(pool, 2),
            core.services_from(pool, 4),
            core.HostServices(run_in_reverse, 64),
        ):
            outputs = core.allocate_outputs(plan)
            core.execute(plan, core.create_context(plan, services), inputs, outputs)
            assert [o.tobytes() for o in outputs] == [o.tobytes() for o in expected]
    assert max(calls) == (16, 4)


def test_small_phases_stay_serial():
    plan, threads = core.check_inference(make_request()), threading.active_count()
    context = core.create_context(plan, core.HostServices(lambda *_: pytest.fail("calls for threads")))
    assert core.execute(plan, context, *make_buffers(plan)) == 4
    assert threading.active_count() == threads


def test_a_failing_task_retires_the_others():
    started, finished, barrier = [], [], threading.Barrier(2)

    def task(index):
        started.append(index)
        barrier.wait(10)
        if index == 0:
            raise KeyError
        threading.Event().wait(0.3)
        finished.append(index)

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyError):
            core.services_from(pool).parallel_for(16, 2, task)
        assert (sorted(started), finished) == ([0, 1], [1])


def test_a_context_serves_one_execution_at_a_time():
    plan = make_large_plan()
    bound = make_buffers(plan)
    context = core.create_context(plan, core.HostServices(lambda *_: core.execute(plan, context, *bound)))
    with pytest.raises(CoreError, match="in use"):
        core.execute(plan, context, *bound)


def set_flush_to_zero(on):
    assert pytest.importorskip("torch").set_flush_denormal(on)


def set_rounding_mode(on, mode=1):
    shift = 22 if platform.machine() == "aarch64" else 10
    assert ctypes.CDLL(ctypes.util.find_library("m")).fesetround(mode << shift if on else 0) == 0


@pytest.mark.parametrize("switch", [set_flush_to_zero, *(lambda on, m=m: set_rounding_mode(on, m) for m in (1, 2, 3))])
@pytest.mark.parametrize("where", ["caller", "worker"])
def test_a_changed_floating_point_environment_is_refused(switch, where, extractor, frames):
    switch(False)
    assert len(extractor(frames[0]))  # ONNX Runtime has run on this thread, and left it as it was
    plan = make_large_plan()
    inputs, outputs = make_buffers(plan)
    with ThreadPoolExecutor(1) as pool:
        on_worker = core.HostServices(lambda count, _, task: [pool.submit(task, i).result() for i in range(count)])
        context = core.create_context(plan, on_worker)
        apply = switch if where == "caller" else lambda on: pool.submit(switch, on).result()
        apply(True)
        try:
            with pytest.raises(CoreError) as error:
                core.execute(plan, context, inputs, outputs)
        finally:
            apply(False)
        assert error.value.code == ErrorCode.UNSUPPORTED_ENVIRONMENT
        assert outputs[3] == 7
        assert core.execute(plan, context, inputs, outputs) == 3000


ONE_RUN = """
import sys, numpy as np
from numba.core.runtime import rtsys
from superpoint_ros import core
from superpoint_ros.core.kernels import scoring
params = core.Params(profile="LightGlueV1", model_width=64, model_height=64, topk_capacity=9, subpixel=True)
specs = [core.TensorSpec((8, 8, n), "f4") for n in (65, 8)]
plan = core.check_inference(core.Request(specs, core.output_specs(9, 8), params))
context, outputs = core.create_context(plan), core.allocate_outputs(plan)
inputs = [np.random.default_rng(0).normal(size=s.shape).astype("f4") for s in specs]
before = rtsys.get_allocation_stats()
assert core.execute(plan, context, inputs, outputs) == 9
assert rtsys.get_allocation_stats() == before
assert not scoring.score_best_against_dustbin.signatures and not {"cv2", "onnxruntime"} & set(sys.modules)
print(len(scoring.score_softmax.stats.cache_hits))
"""


def test_compiles_only_what_is_needed_caches_it_outside_the_install_and_allocates_nothing(python, tmp_path):
    environment = {"NUMBA_NRT_STATS": "1", "XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    assert [python(ONE_RUN, **environment).strip() for _ in range(2)] == ["0", "1"]


def test_execute_makes_no_numpy_array_either():
    plan = make_large_plan(profile="LightGlueV1", subpixel=True, break_ties=True, spread_grid=(8, 6))
    context, bound = core.create_context(plan), make_buffers(plan)
    tracemalloc.start()
    core.execute(plan, context, *bound)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < plan.outputs[1].nbytes  # views and tuples only: less than the smallest tensor


def test_a_context_needs_services():
    with pytest.raises(CoreError, match=r"^services"):
        core.create_context(core.check_inference(make_request()), replace(core.SERIAL, parallel_for=None))


@pytest.mark.parametrize("layout", [core.MlaCBlocked(), core.MlaTiled(2, 2, 32)])
@pytest.mark.parametrize("dtype", [np.dtype(np.int8), np.dtype(bfloat16)])
def test_a_tiled_buffer_needs_its_channel_padding_and_whole_tiles(layout, dtype):
    request = make_request(logits_quantization=Quantization(0.1) if dtype == np.int8 else None)
    request.inputs[0] = TensorSpec((2, 3, 65), dtype, layout)
    plan = core.check_inference(request)
    cell_count = 6 if isinstance(layout, core.MlaCBlocked) else 8
    assert plan.inputs[0].nbytes == cell_count * 80 * dtype.itemsize
    descriptors, outputs = np.ones((2, 3, 8), "f4"), [np.full(p.spec.shape, 7, p.spec.dtype) for p in plan.outputs]
    compact_size = cell_count * 65 * dtype.itemsize  # the last channel slice is not padded to 16
    for size in (compact_size, 6 * 65 * dtype.itemsize, plan.inputs[0].nbytes - 1):
        with pytest.raises(CoreError) as error:
            core.execute(plan, core.create_context(plan), [np.zeros(size, np.uint8), descriptors], outputs)
        assert (error.value.code, error.value.port) == (ErrorCode.INVALID_BUFFER, "logits")
    assert all((output == 7).all() for output in outputs)
