"""Everything that executing a plan needs, allocated before the first frame."""

import threading
from collections.abc import Callable
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from superpoint_ros.core.bindings import make_read_only
from superpoint_ros.core.kernels.bitmaps import WORD_BITS
from superpoint_ros.core.kernels.descriptors import BATCH_SIZE, Sampling, SamplingScratch
from superpoint_ros.core.kernels.ranking import Ranking, Selection
from superpoint_ros.core.kernels.scoring import HISTOGRAM_BINS, ScoreMap, ScoringScratch
from superpoint_ros.core.kernels.suppression import Candidates, PoolingScratch
from superpoint_ros.core.lookup_tables import DESCRIPTORS, make_scorer, make_value_reader
from superpoint_ros.core.params import Quantization
from superpoint_ros.core.plan import Plan
from superpoint_ros.core.profiles import CELL, DUSTBIN, LOGIT_CHANNELS, DescriptorGrid, Profile
from superpoint_ros.core.services import MAX_TASKS, MAX_WORKERS, HostServices, check_float_environment
from superpoint_ros.core.tensors import Array

CACHE_LINE_BYTES = 64
VALUES_PER_TASK = 2**19  # with fewer, waking a thread costs more than it saves
# The first attempt scores this many cells. Published and bundled models need 1.2 to 1.7 per keypoint at radius 4.
CELLS_PER_KEYPOINT, EXTRA_CELLS, REFERENCE_RADIUS = 1.6, 256, 4


def split_range(total: int, part_count: int) -> list[int]:
    """Return the bounds of `part_count` nearly equal ranges."""
    return [total * part // part_count for part in range(part_count + 1)]


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, so that vector loads and stores do not straddle two."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE_BYTES :][:size].view(dtype).reshape(shape)


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


class Context:
    """The tables and scratch memory of a plan, for one execution at a time. `create_context` makes one."""

    def __init__(self, plan: Plan, services: HostServices) -> None:
        self.plan, self.services = plan, services
        self.lock = threading.Lock()
        self.empty_mask = make_read_only(np.zeros((0, 0), np.uint8))
        self._prepare_scoring()
        self._prepare_suppression()
        self._prepare_selection()
        self._prepare_sampling()

    def run_kernel(self, kernel: Callable[..., None], bounds: list[int], *arguments: object) -> None:
        """Call kernel(task, start, stop, *arguments) for each range in `bounds`."""

        def run_task(index: int) -> None:
            check_float_environment()
            kernel(index, bounds[index], bounds[index + 1], *arguments)

        if len(bounds) == 2:
            kernel(0, *bounds, *arguments)
        else:
            self.services.parallel_for(len(bounds) - 1, min(self.services.workers, MAX_WORKERS), run_task)

    def count_tasks(self, value_count: int, max_tasks: int) -> int:
        """Return the number of tasks for a phase that processes `value_count` values."""
        return 1 if self.services.workers == 1 else max(1, min(value_count // VALUES_PER_TASK, max_tasks, MAX_TASKS))

    def _prepare_scoring(self) -> None:
        params, (row_count, column_count) = self.plan.params, self.plan.cell_shape
        profile = Profile(params.profile)
        self.scorer = make_scorer(self.plan, profile)
        # A65V1 scores one pixel in a cell, and subpixel refinement needs its neighbors too.
        needs_softmax = params.subpixel and profile is Profile.A65V1
        self.neighbor_scorer = make_scorer(self.plan, Profile.LightGlueV1) if needs_softmax else self.scorer
        threshold = np.float32(params.detection_threshold)
        with np.errstate(under="ignore"):
            self.min_score = threshold if self.plan.config.is_inclusive else np.nextafter(threshold, np.float32(2))
        padded_width = _round_up(params.model_width, WORD_BITS)
        live = np.zeros((row_count * CELL, padded_width // WORD_BITS), np.uint64)
        self.score_map = ScoreMap(
            height=params.model_height,
            width=params.model_width,
            bits=allocate_aligned((row_count * CELL, padded_width), np.int32),
            live=live,
            live_bytes=live.view(np.uint8),
            cell_bounds=np.zeros((row_count, column_count), np.float32),
            cell_states=np.zeros((row_count, column_count), np.uint8),
        )
        self.histogram = np.zeros(HISTOGRAM_BINS, np.int32)
        task_count = self.count_tasks(self.score_map.bits.size, row_count)
        self.cell_row_bounds = split_range(row_count, task_count)
        logit_type = np.float32 if self.scorer.exp_table is None else np.uint8
        power_type = np.float64 if profile is Profile.MagicLeapDemoV1 else np.float32
        padded_count = _round_up(column_count, 4)
        self.scoring_scratch = ScoringScratch(
            logits=allocate_aligned((task_count, _round_up(LOGIT_CHANNELS, CACHE_LINE_BYTES)), logit_type),
            columns=np.zeros((task_count, padded_count), np.int64),
            exponents=allocate_aligned((task_count, padded_count * LOGIT_CHANNELS), logit_type),
            powers=allocate_aligned((task_count, padded_count * LOGIT_CHANNELS), power_type),
            sums=np.zeros((task_count, padded_count), power_type),
            cell_scores=allocate_aligned((task_count, DUSTBIN), np.float32),
        )

    def _prepare_suppression(self) -> None:
        params = self.plan.params
        height, width, radius = params.model_height, params.model_width, params.nms_radius
        window = min(2 * radius + 1, height) if self.plan.config.uses_max_pool else 1
        task_count = self.count_tasks(height * width, height // window)
        self.pixel_row_bounds = split_range(height, task_count)
        self.candidates = Candidates(
            columns=np.empty((height, width), np.uint16),
            counts=np.zeros(height, np.int64),
            round_starts=np.zeros(height, np.int64),
        )
        self.pooling_scratch = PoolingScratch(
            upper_maxima=allocate_aligned((task_count, window, width), np.int32),
            lines=allocate_aligned((task_count, 4, _round_up(width + 2 * radius, WORD_BITS)), np.int32),
        )

    def _prepare_selection(self) -> None:
        params, config = self.plan.params, self.plan.config
        height, width, radius = params.model_height, params.model_width, params.nms_radius
        self.max_keypoints = min(params.topk_capacity, height * width)
        chunk_count = min(int(params.topk_chunks or len(self.pixel_row_bounds) - 1), height)
        self.chunk_bounds = split_range(chunk_count, self.count_tasks(height * width, chunk_count))
        self.ranking = Ranking(
            chunk_rows=np.array(split_range(height, chunk_count), np.int64),
            starts=np.zeros(chunk_count, np.int64),
            stops=np.zeros(chunk_count, np.int64),
            keys=np.empty(height * width, np.uint64),
            sort_buffer=np.empty(height * width, np.uint64),
            histograms=np.empty((chunk_count, 256), np.int64),
        )
        is_greedy = not config.uses_max_pool or params.break_ties
        distances = np.arange(radius + 1 if is_greedy else 0, dtype=np.int64)
        half_widths = np.sqrt(radius**2 - distances**2) if config.is_euclidean else np.full_like(distances, radius)
        grid_columns, grid_rows = params.spread_grid or (0, 0)
        self.selection = Selection(
            half_widths=half_widths.astype(np.int64),
            ties_only=config.uses_max_pool,
            border=params.border_margin,
            max_keypoints=self.max_keypoints,
            cell_counts=np.empty((grid_rows, grid_columns), np.int64),
            rank_quotas=np.empty(self.max_keypoints + 1, np.int64),
        )
        cells_per_keypoint = CELLS_PER_KEYPOINT * max(radius / REFERENCE_RADIUS, 1)
        self.initial_max_cells = int(cells_per_keypoint * self.max_keypoints) + EXTRA_CELLS
        if params.spread_grid:  # it may select a keypoint of any score
            self.initial_max_cells = self.score_map.cell_states.size + 1

    def _prepare_sampling(self) -> None:
        params, is_q4 = self.plan.params, self.plan.config.is_fixed_point
        row_count, column_count, descriptor_size = self.plan.inputs[DESCRIPTORS].spec.shape[-3:]
        quantization = params.descriptors_quantization
        is_integer = is_q4 and quantization is not None
        if quantization is not None and is_integer:
            quantization = Quantization(1, quantization.zero_point)
        self.descriptor_reader = make_value_reader(self.plan, DESCRIPTORS, quantization)
        grid = DescriptorGrid(params.descriptor_grid)
        mappings = *grid.get_mapping(column_count), *grid.get_mapping(row_count)
        self.sampling = Sampling(column_count, row_count, *mappings, is_q4, is_integer)
        task_count = self.count_tasks(4 * self.max_keypoints * descriptor_size, min(self.max_keypoints, row_count))
        padded_size = _round_up(descriptor_size, 16)
        self.sampling_scratch = SamplingScratch(
            corners=allocate_aligned((task_count, 2 * column_count, padded_size), np.float32),
            corner_scales=np.empty((task_count, 2 * column_count), np.float32),
            corner_cells=np.empty((task_count, 2 * column_count), np.int64),
            pending_slots=np.empty((task_count, 4 * BATCH_SIZE), np.uint64),
            batch_slots=np.empty((task_count, BATCH_SIZE, 4), np.uint64),
            batch_weights=np.empty((task_count, BATCH_SIZE, 4), np.float32),
            batch=allocate_aligned((task_count, BATCH_SIZE, padded_size), np.float32),
            batch_scales=np.empty((task_count, BATCH_SIZE), np.float32),
            has_failed=np.zeros(task_count, np.bool_),
        )
