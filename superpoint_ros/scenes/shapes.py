"""Generated scenes: a dead leaves model, whose shapes overlap and have power-law sizes, as in photographs."""

import string
from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

SCENE_SIZE = 512
CANVAS = 768  # scenes are drawn at this size and then reduced, which gives sub-pixel edges
TEXTURE_SIZE = 1024
TEXTURE_COUNT = 24
LETTERS = list(string.ascii_letters + string.digits)

Plane = NDArray[np.floating]
Mask = NDArray[np.uint8]


def generate_smooth_field(rng: Generator, size: int, cells: int) -> Plane:
    """Return [size, size] noise of about unit variance, interpolated from a grid of `cells` per side."""
    coarse = rng.standard_normal((cells, cells), dtype=np.float32)
    return np.asarray(cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC))


@cache
def generate_texture(index: int) -> Plane:
    """Return the zero-mean, unit-variance fractal noise texture with this `index`."""
    rng = np.random.default_rng(index)
    fy, fx = np.fft.fftfreq(TEXTURE_SIZE)[:, None], np.fft.rfftfreq(TEXTURE_SIZE)
    angle, stretch = rng.uniform(0, np.pi), rng.choice([1, 1, 1, 2, 6])
    along, across = fx * np.cos(angle) + fy * np.sin(angle), fy * np.cos(angle) - fx * np.sin(angle)
    spectrum = (np.hypot(along * stretch, across) + 0.004) ** -rng.uniform(0.8, 1.9)
    noise = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((TEXTURE_SIZE, TEXTURE_SIZE))) * spectrum)
    noise /= noise.std()
    noise = (noise, noise, np.abs(noise), np.tanh(4 * noise))[index % 4]
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


def sample_texture_patch(rng: Generator, height: int, width: int) -> Plane:
    """Return a [height, width] view of a random texture."""
    y, x = rng.integers(TEXTURE_SIZE - height + 1), rng.integers(TEXTURE_SIZE - width + 1)
    return generate_texture(int(rng.integers(TEXTURE_COUNT)))[y : y + height, x : x + width]


def _fill_polygon(mask: Mask, vertices: NDArray[np.float64]) -> None:
    """Fill a polygon given in [-1, 1]²."""
    cv2.fillPoly(mask, [np.rint((vertices + 1) * len(mask) * 8).astype(np.int32)], 255, cv2.LINE_AA, shift=4)


def _draw_quadrilateral(rng: Generator, mask: Mask) -> None:
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * rng.uniform(0.15, 0.9, 2)
    _fill_polygon(mask, corners + rng.normal(0, 0.03, (4, 2)))


def _draw_polygon(rng: Generator, mask: Mask) -> None:
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 10)))
    _fill_polygon(mask, np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(0.3, 1, (len(angles), 1)))


def _draw_ellipse(rng: Generator, mask: Mask) -> None:
    size = len(mask)
    thickness = -1 if rng.random() < 0.75 else int(rng.integers(1, 3 + size // 16))
    axes = rng.uniform(0.25, 0.9, 2) * size
    cv2.ellipse(mask, ((size / 2, size / 2), tuple(axes), 0), 255, thickness, cv2.LINE_AA)


def _draw_bar(rng: Generator, mask: Mask) -> None:
    middle = len(mask) // 2
    mask[middle : middle + rng.integers(1, 4 + len(mask) // 24)] = 255


def _draw_stroke(rng: Generator, mask: Mask) -> None:
    knots = rng.uniform(0.1, 0.9, (rng.integers(2, 6), 1, 2)) * len(mask)
    path = cv2.resize(knots, (1, 32), interpolation=cv2.INTER_CUBIC) if rng.random() < 0.6 else knots
    cv2.polylines(mask, [path.astype(np.int32)], False, 255, int(rng.integers(1, 3 + len(mask) // 40)), cv2.LINE_AA)


def _draw_text(rng: Generator, mask: Mask) -> None:
    size = len(mask)
    pitch = int(rng.integers(min(12, size), min(size, 70) + 1))
    font, weight = int(rng.integers(5)), int(rng.integers(1, 2 + pitch // 14))
    for baseline in range(pitch, size + 1, pitch)[: rng.integers(1, 6)]:
        line = "".join(rng.choice(LETTERS, rng.integers(1, 2 + 2 * size // pitch)))
        cv2.putText(mask, line, (0, baseline - pitch // 5), font, pitch / 34, 255, weight, cv2.LINE_AA)


def _draw_windows(rng: Generator, mask: Mask) -> None:
    size = len(mask)
    pitch = np.maximum(size / rng.integers(1, 9, 2), 7)
    phase = np.arange(size) / pitch[:, None] % 1
    rows, columns = phase < rng.uniform(0.35, 0.9, (2, 1))
    mask[:] = np.outer(rows, columns) * 255


def _draw_irregular_blob(rng: Generator, mask: Mask) -> None:
    size = len(mask)
    square = np.linspace(-1, 1, size, dtype=np.float32) ** 2
    noise = sample_texture_patch(rng, size, size)
    height = (noise - noise.mean()) / (noise.std() + 1e-3) * rng.uniform(0.1, 0.4) + 0.4 - square - square[:, None]
    mask[:] = (height > 0) * 255


SHAPES: tuple[Callable[[Generator, Mask], None], ...] = (
    _draw_quadrilateral,
    _draw_polygon,
    _draw_ellipse,
    _draw_bar,
    _draw_stroke,
    _draw_text,
    _draw_windows,
    _draw_irregular_blob,
)
SHAPE_WEIGHTS = np.array([3, 1.5, 1.2, 1.5, 1, 0.5, 0.6, 1.5])


def _render_shape(rng: Generator, kind: int, size: int, angle: float) -> Plane:
    """Return the opacity of one shape, rotated by `angle` and sheared."""
    mask = np.zeros((size, size), np.uint8)
    SHAPES[kind](rng, mask)
    frame = int(size * 1.4) + 4
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation @ (np.eye(2) * 0.95 + rng.normal(0, 0.06, (2, 2)))
    shift = frame / 2 - linear @ [size / 2, size / 2]
    return cv2.warpAffine(mask, np.c_[linear, shift], (frame, frame)).astype(np.float32) / 255


def _paint(canvas: Plane, opacity: Plane, center: NDArray[np.float64], paint: Callable[[Plane], Plane]) -> None:
    """Blend `paint(background)` onto `canvas` with `opacity`."""
    top, left = (center - len(opacity) / 2).astype(int)
    background = canvas[max(top, 0) : max(top + len(opacity), 0), max(left, 0) : max(left + len(opacity), 0)]
    if background.size:
        visible = opacity[max(-top, 0) :, max(-left, 0) :][: background.shape[0], : background.shape[1]]
        background += visible * (paint(background) - background)


def _add_object(rng: Generator, canvas: Plane, opacity: Plane, center: NDArray[np.float64], roughness: float) -> None:
    def render_surface(background: Plane) -> Plane:
        # Half of the objects have low contrast against their background.
        level = rng.uniform(0, 1) if rng.random() < 0.5 else background[::4, ::4].mean() + rng.normal(0, 0.13)
        ramp = np.linspace(-1, 1, background.shape[1], dtype=np.float32) * np.float32(rng.normal(0, 0.06))
        return sample_texture_patch(rng, *background.shape) * np.float32(rng.exponential(roughness)) + (
            ramp + np.float32(level)
        )

    if rng.random() < 0.25:
        shadow = np.asarray(cv2.GaussianBlur(opacity, (0, 0), rng.uniform(0.7, 4)), np.float32)
        _paint(
            canvas,
            shadow,
            center + rng.normal(0, 3, 2),
            lambda background: background * np.float32(rng.uniform(0.3, 0.8)),
        )
    if rng.random() < 0.15:
        opacity = np.asarray(cv2.GaussianBlur(opacity, (0, 0), rng.uniform(0.8, 3)), np.float32)
    _paint(canvas, opacity, center, render_surface)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a value in [low, high) whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_clutter(rng: Generator, count: int, canvas: Plane | None = None) -> Plane:
    """Draw `count` objects on a CANVAS² `canvas`, or else on a new texture. Intensities are mostly in [0, 1]."""
    min_size, max_size = rng.uniform(7, 16), 520 if canvas is None else 160
    # Density proportional to size^-2.2; larger objects are mostly drawn first.
    sizes = (min_size**-1.2 + rng.random(count) * (max_size**-1.2 - min_size**-1.2)) ** (-1 / 1.2)
    sizes = np.r_[sizes, rng.uniform(150, max_size, 10 if canvas is None else 0)]
    sizes = sizes[np.argsort(-np.log(sizes) + rng.normal(0, 0.7, len(sizes)))]
    shape_probabilities = rng.dirichlet(SHAPE_WEIGHTS)
    main_angle = rng.normal(0, 0.15) if rng.random() < 0.6 else rng.uniform(0, np.pi)
    aligned_probability, roughness = rng.random(), rng.uniform(0.015, 0.09)
    density = np.exp(generate_smooth_field(rng, 32, 5) * rng.uniform(0.3, 1.5)).astype(np.float64).ravel()
    cells = np.column_stack(np.divmod(rng.choice(density.size, len(sizes), p=density / density.sum()), 32))

    if canvas is None:
        canvas = sample_texture_patch(rng, CANVAS, CANVAS) * np.float32(roughness) + np.float32(rng.uniform(0.2, 0.8))
    for size, kind, cell in zip(sizes, rng.choice(len(SHAPES), len(sizes), p=shape_probabilities), cells, strict=True):
        aligned = main_angle + rng.integers(4) * np.pi / 2 + rng.normal(0, 0.03)
        opacity = _render_shape(
            rng, kind, int(size), aligned if rng.random() < aligned_probability else rng.uniform(0, 6.3)
        )
        center = ((cell + rng.random(2)) / 32 if size < 100 else rng.random(2)) * CANVAS
        _add_object(rng, canvas, opacity, center, roughness)
    return canvas


def generate_scene(rng: Generator) -> Mask:
    """Return a SCENE_SIZE² gray image."""
    canvas = draw_clutter(rng, int(sample_log_uniform(rng, 250, 1500)))
    scene = cv2.resize(canvas, (SCENE_SIZE, SCENE_SIZE), interpolation=cv2.INTER_AREA)
    lit = scene * np.exp(generate_smooth_field(rng, SCENE_SIZE, 4) * 0.25)
    return np.clip(lit * 230 + 8, 0, 255).astype(np.uint8)


def moving_scene(count: int, size: tuple[int, int] = (640, 480), seed: int = 0) -> list[Mask]:
    """Return `count` gray frames of `size` (width, height) from a camera on a closed path over a planar scene."""
    rng = np.random.default_rng(seed)
    wall = np.block([[generate_scene(rng) for _ in range(2)] for _ in range(2)])
    zoom, frames = max(size) / 640, []
    for phase in np.linspace(0, 2 * np.pi, count, endpoint=False):
        center = SCENE_SIZE + np.array([np.cos(phase), np.sin(phase)]) * min(count, 120)
        view = cv2.getRotationMatrix2D(center.tolist(), min(count / 12, 10) * np.sin(phase), zoom)
        view[:, 2] += np.array(size) / 2 - center
        frames.append(np.asarray(cv2.warpAffine(wall, view, size, borderMode=cv2.BORDER_REFLECT), np.uint8))
    return frames
