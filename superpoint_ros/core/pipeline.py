"""The steps from two tensors to features."""

from collections.abc import Callable, Sequence

import numpy as np

from superpoint_ros.core.bindings import Buffer, bind_inputs, bind_mask, bind_outputs, make_read_only
from superpoint_ros.core.context import Context, split_range
from superpoint_ros.core.errors import CoreError, ErrorCode
from superpoint_ros.core.kernels import descriptors, positions, ranking, scoring, suppression
from superpoint_ros.core.lookup_tables import Scorer
from superpoint_ros.core.plan import Plan
from superpoint_ros.core.services import SERIAL, HostServices, check_float_environment
from superpoint_ros.core.tensors import Array, get_item_type

RETRY_FACTOR = 3  # how many times as many cells the next attempt scores

KernelRunner = Callable[..., None]  # with the signature of Context.run_kernel


def create_context(plan: Plan, services: HostServices = SERIAL) -> Context:
    """Build the tables and scratch of `plan`, and compile its kernels or load them from the disk cache.

    Args:
        plan: From `check_inference`.
        services: The threads that executions borrow.
    """
    if not isinstance(services, HostServices) or not callable(services.parallel_for) or services.workers < 1:
        reason = f"expected HostServices with a callable parallel_for and workers >= 1, got {services!r}"
        raise CoreError(ErrorCode.UNSUPPORTED_ENVIRONMENT, "services", reason)
    check_float_environment()
    context = Context(plan, services)

    def run_empty_range(kernel: Callable[..., None], _bounds: list[int], *arguments: object) -> None:
        kernel(0, 0, 0, *arguments)

    inputs = [make_read_only(np.empty(0, storage.item_type)) for storage in plan.storage]
    outputs = [np.empty((0, *port.spec.shape[1:]), get_item_type(port.spec.dtype)) for port in plan.outputs]
    _decode_tensors(context, run_empty_range, inputs, outputs, context.empty_mask)
    return context


def execute(
    plan: Plan, context: Context, inputs: Sequence[Buffer], outputs: Sequence[Buffer], mask: Array | None = None
) -> int:
    """Decode one pair of tensors into the caller's buffers, and return the keypoint count.

    Args:
        plan: From `check_inference`.
        context: From `create_context(plan)`.
        inputs: The buffers of `logits` and `descriptors`.
        outputs: The buffers of `keypoints`, `scores`, `output_descriptors` and `count`.
        mask: [model_height, model_width] uint8 or bool. No keypoint lies where it is zero.
    """
    _check_context(plan, context)
    input_views = bind_inputs(plan, inputs)
    output_views = bind_outputs(plan, outputs, input_views)
    count = execute_bound(context, input_views, output_views, mask)
    _finish_outputs(output_views, count)
    return count


def execute_bound(context: Context, inputs: Sequence[Array], outputs: Sequence[Array], mask: Array | None) -> int:
    """Execute on views that are already bound. Only the keypoints' own entries are written."""
    mask = context.empty_mask if mask is None else bind_mask(context.plan, mask, outputs)
    check_float_environment()
    if not context.lock.acquire(blocking=False):
        raise CoreError(ErrorCode.INVALID_CONTEXT, "context", "it is in use: each concurrent execution needs its own")
    try:
        return _decode_tensors(context, context.run_kernel, inputs, outputs, mask)
    finally:
        context.lock.release()


def _check_context(plan: Plan, context: Context) -> None:
    if not isinstance(context, Context) or context.plan is not plan:
        raise CoreError(ErrorCode.INVALID_CONTEXT, "context", "it was not created from this plan")


def _finish_outputs(outputs: Sequence[Array], count: int) -> None:
    """Zero the unused capacity, and write the count last."""
    for output in outputs[:3]:
        output[count:].fill(0)
    outputs[3][0] = count


def _decode_tensors(
    context: Context, run: KernelRunner, inputs: Sequence[Array], outputs: Sequence[Array], mask: Array
) -> int:
    logits, descriptor_grid = inputs
    keypoints, scores, output_descriptors = outputs[:3]
    _compute_cell_bounds(context, run, logits)
    count = _detect_keypoints(context, run, logits, mask)
    positions.write_keypoints(context.ranking.sort_buffer[:count], keypoints, scores)
    if context.plan.params.subpixel:
        _refine_keypoints(context, run, logits, keypoints[:count])
    _sample_descriptors(context, run, descriptor_grid, keypoints[:count], output_descriptors)
    return count


def _compute_cell_bounds(context: Context, run: KernelRunner, logits: Array) -> None:
    scorer, bounds = context.scorer, context.score_map.cell_bounds
    arguments = logits, scorer.reader, scorer.sigmoid_table, context.scoring_scratch.logits, bounds
    run(scoring.compute_cell_bounds, context.cell_row_bounds, *arguments)


def _detect_keypoints(context: Context, run: KernelRunner, logits: Array, mask: Array) -> int:
    """Select the keypoints' keys, and return their count.

    Suppression of a pixel depends only on pixels that score at least as high. So if a raised threshold still gives
    `max_keypoints` keypoints, they are exactly those of the real threshold, and most cells need no scores.
    """
    max_cells = context.initial_max_cells
    while True:
        min_score = scoring.request_top_cells(context.score_map, mask, context.min_score, max_cells, context.histogram)
        _score_requested_cells(context, run, context.scorer, logits, min_score)
        _find_candidates(context, run)
        count = _select_top_candidates(context, run, mask)
        if count == context.max_keypoints or min_score == context.min_score:
            return count
        max_cells *= RETRY_FACTOR


def _score_requested_cells(
    context: Context, run: KernelRunner, scorer: Scorer, logits: Array, min_score: float
) -> None:
    arguments = logits, scorer.reader, scorer.exp_table, min_score, context.scoring_scratch, context.score_map
    run(scorer.kernel, context.cell_row_bounds, *arguments)


def _find_candidates(context: Context, run: KernelRunner) -> None:
    params, bounds = context.plan.params, context.pixel_row_bounds
    if not context.plan.config.uses_max_pool:  # suppression is greedy, and happens during selection
        run(suppression.find_candidates, bounds, context.score_map, context.candidates)
        return
    arguments = context.score_map, context.candidates, context.pooling_scratch, params.nms_radius
    run(suppression.find_maxima, bounds, *arguments, True)
    for _ in range(params.nms_refinement_rounds):
        run(suppression.suppress_around_maxima, bounds, *arguments)
        run(suppression.find_maxima, bounds, *arguments, False)


def _select_top_candidates(context: Context, run: KernelRunner, mask: Array) -> int:
    score_map, selection = context.score_map, context.selection
    run(ranking.sort_chunks, context.chunk_bounds, score_map, context.candidates, context.ranking)
    count = ranking.merge_chunks(score_map, context.ranking, selection, mask)
    if context.plan.params.spread_grid:
        return ranking.spread_over_grid(
            context.ranking.sort_buffer[:count], selection, score_map.height, score_map.width
        )
    return count


def _refine_keypoints(context: Context, run: KernelRunner, logits: Array, keypoints: Array) -> None:
    scoring.request_neighbor_cells(context.score_map, keypoints, context.neighbor_scorer is not context.scorer)
    _score_requested_cells(context, run, context.neighbor_scorer, logits, 1.0)
    positions.refine_keypoints(context.score_map, keypoints)


def _sample_descriptors(context: Context, run: KernelRunner, grid: Array, keypoints: Array, out: Array) -> None:
    count, scratch = len(keypoints), context.sampling_scratch
    order = context.ranking.keys[:count]
    positions.sort_by_row(keypoints, order, context.ranking.sort_buffer, context.ranking.histograms[0])
    scratch.has_failed.fill(False)
    bounds = split_range(count, context.count_tasks(4 * count * out.shape[1], len(scratch.has_failed)))
    arguments = grid, context.descriptor_reader, context.sampling, scratch, keypoints, order, out
    run(descriptors.sample_descriptors, bounds, *arguments)
    if True in scratch.has_failed.tolist():
        raise CoreError(ErrorCode.INVALID_CONTENT, "descriptors", "a cell next to a keypoint holds NaN or infinity")
