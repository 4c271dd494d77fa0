"""The core's contract, written plainly and slowly from its text. It shares no code with the core."""

import math

import ml_dtypes
import numpy as np

F = np.float32
DEFAULTS = {
    "A65V1": (0.1, 0, "centred"),
    "LightGlueV1": (0.0005, 4, "lightglue"),
    "MagicLeapDemoV1": (0.015, 4, "magicleap"),
}


def scale_delta(delta, q):
    return F(np.float64(delta) / q.scale if q.reciprocal else np.float64(delta) * q.scale)


def dequantize(tensor, q):
    return scale_delta(tensor.astype(int) - q.zero_point, q) if q else tensor.astype(F)


def exp32(x):
    return F(np.exp(np.float64(x)))


def compute_cell_scores(logits, profile, q):
    """64 scores, NaN where there is no candidate."""
    raw = logits.astype(int) if q else logits.astype(F)

    def subtract(a, b):
        return scale_delta(a - b, q) if q else a - b

    if profile == "MagicLeapDemoV1":
        powers = np.exp(dequantize(logits, q).astype(np.float64))
        return F(powers[:64] / (1e-5 + np.cumsum(powers)[-1]))
    if profile == "LightGlueV1":
        powers = exp32(subtract(raw, raw.max()))
        return powers[:64] / np.cumsum(powers, dtype=F)[-1]
    best = int(np.argmax(raw[:64]))
    x, scores = subtract(raw[best], raw[64]), np.full(64, np.nan, F)
    scores[best] = F(1) / (F(1) + exp32(-x)) if x >= 0 else exp32(x) / (F(1) + exp32(x))
    return scores


def max_pool(values, radius):
    height, width = values.shape
    window = lambda y, x: values[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]  # noqa: E731
    return np.array([[window(y, x).max() for x in range(width)] for y in range(height)])


def apply_lightglue_nms(scores, radius, rounds):
    kept = scores == max_pool(scores, radius)
    for _ in range(rounds):
        suppressed = max_pool(kept, radius)
        remaining = np.where(suppressed, 0, scores)
        kept |= (remaining == max_pool(remaining, radius)) & ~suppressed
    return kept


def select_keypoints(scores, p, mask):
    threshold, border, _ = DEFAULTS[p.profile]
    threshold = F(threshold if p.detection_threshold is None else p.detection_threshold)
    radius, border = 4 if p.nms_radius < 0 else p.nms_radius, border if p.border_margin < 0 else p.border_margin
    passed = scores >= threshold if p.profile == "MagicLeapDemoV1" else scores > threshold
    if p.profile == "LightGlueV1":
        passed &= apply_lightglue_nms(np.nan_to_num(scores), radius, p.nms_refinement_rounds)
    ranked = sorted((-scores[y, x], y, x) for y, x in np.argwhere(passed))
    if p.profile != "LightGlueV1" or p.break_ties:
        distance = math.hypot if p.profile == "A65V1" else max
        kept = []
        for point in ranked:
            if radius == 0 or all(distance(abs(point[1] - y), abs(point[2] - x)) > radius for _, y, x in kept):
                kept.append(point)
        ranked = kept
    height, width = scores.shape
    ranked = [
        (s, y, x) for s, y, x in ranked if border <= x < width - border and border <= y < height - border and mask[y, x]
    ]
    if p.spread_grid:
        cell_counts, cell_ranks = {}, []
        for point in ranked:
            cell = point[2] * p.spread_grid[0] // width, point[1] * p.spread_grid[1] // height
            cell_counts[cell] = cell_counts.get(cell, 0) + 1
            cell_ranks.append((cell_counts[cell], point))
        ranked = sorted(point for _, point in sorted(cell_ranks)[: p.topk_capacity])
    return ranked[: p.topk_capacity]


def normalize(vector):
    return vector * F(1 / max(math.sqrt(math.fsum(vector.astype(np.float64) ** 2)), 1e-12))


def sample_descriptor(grid, x, y, p):
    def find_neighbors(pixel, cells):
        position = {
            "centred": (pixel - 3.5) / 8,
            "lightglue": (pixel - 3.5) * (cells - 1) / (8 * cells - 4.5),
            "magicleap": pixel * (cells - 1) / (8 * cells),
        }[p.descriptor_grid or DEFAULTS[p.profile][2]]
        position = min(max(position, 0), cells - 1)
        if p.profile == "A65V1":
            position = math.floor(position * 16 + 0.5 + 1e-9) / 16
        low = int(position)
        return (low, 1 - F(position - low)), (min(low + 1, cells - 1), F(position - low))

    corners = [
        (grid[r, c], F(wy) * F(wx))
        for r, wy in find_neighbors(y, grid.shape[0])
        for c, wx in find_neighbors(x, grid.shape[1])
    ]
    q = p.descriptors_quantization
    if p.profile == "A65V1" and q:
        total = sum((corner.astype(int) - q.zero_point) * round(256 * weight) for corner, weight in corners)
        return normalize(F(np.sign(total) * ((np.abs(total) + 128) // 256)))
    return normalize(sum(normalize(dequantize(corner, q)) * weight for corner, weight in corners))


def encode(descriptors, dtype):
    if dtype == np.int8:
        return np.clip(np.rint(descriptors * F(127)), -127, 127).astype(np.int8)
    return descriptors.astype(ml_dtypes.bfloat16 if dtype != F else F)


def decode(logits, descriptors, p, mask=None):
    rows, columns = logits.shape[:2]
    scores = np.zeros((8 * rows, 8 * columns), F)
    with np.errstate(all="ignore"):
        for row, column in np.ndindex(rows, columns):
            cell = compute_cell_scores(logits[row, column], p.profile, p.logits_quantization)
            scores[8 * row : 8 * row + 8, 8 * column : 8 * column + 8] = cell.reshape(8, 8)
        scores = scores[: p.model_height, : p.model_width]
        points = select_keypoints(scores, p, np.ones(scores.shape) if mask is None else mask)
        sampled = np.array([sample_descriptor(descriptors, x, y, p) for _, y, x in points], F).reshape(
            -1, descriptors.shape[2]
        )
    return np.array([(x, y) for _, y, x in points], F).reshape(-1, 2), np.array([-s for s, _, _ in points], F), sampled
