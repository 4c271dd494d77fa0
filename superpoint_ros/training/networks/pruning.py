"""Structural pruning of a Vgg, and the least-squares refit (He et al., ICCV 2017) that distillation starts from."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from superpoint_ros.errors import SettingError
from superpoint_ros.training.networks.vgg import HIDDEN, INPUT_LAYERS, Layer, Vgg, Weights

PRESETS = {"pruned": (16, 16, 24, 32, 64), "pruned-light": (32,)}
# Decreasing fractions of each hidden layer's width. The high-resolution layers cost most, so they shrink first.
WIDTH_SCHEDULE = [
    [numerator / 8 for numerator in eighths]
    for eighths in (
        (8, 8, 8, 8, 8, 8, 8, 8, 8, 8),
        (4, 4, 8, 8, 8, 8, 8, 8, 8, 8),
        (2, 2, 8, 8, 8, 8, 8, 8, 6, 8),
        (2, 2, 4, 8, 8, 8, 8, 8, 4, 8),
        (2, 2, 4, 8, 4, 8, 8, 8, 4, 8),
        (2, 2, 4, 4, 4, 8, 8, 8, 4, 8),
        (2, 2, 4, 4, 4, 4, 8, 8, 2, 8),
        (2, 2, 4, 4, 4, 4, 6, 8, 2, 6),
        (2, 2, 4, 4, 4, 4, 4, 8, 2, 6),
        (1, 2, 4, 4, 4, 4, 4, 8, 2, 6),
        (1, 2, 2, 4, 4, 4, 4, 4, 2, 4),
        (1, 1, 2, 2, 2, 4, 4, 4, 2, 4),
        (1, 1, 1, 2, 2, 2, 2, 2, 1, 2),
    )
]
RIDGE = 1e-4
SAMPLES_PER_IMAGE = 1024


def parse_widths(text: str) -> tuple[int, ...]:
    """Return the widths in `text`: a preset's name, or integers."""
    try:
        return PRESETS.get(text) or tuple(map(int, text.replace(",", " ").replace("_", " ").split()))
    except ValueError:
        raise SettingError(f"widths must be {', '.join(PRESETS)} or numbers like 16,16,24, not {text!r}") from None


def complete_widths(network: Vgg, widths: Sequence[int]) -> tuple[int, ...]:
    """Return `widths`, followed by the widths of `network` for the remaining layers."""
    if len(widths) > len(HIDDEN) or any(
        not 1 <= w <= max_width for w, max_width in zip(widths, network.widths, strict=False)
    ):
        raise SettingError(
            f"widths must be up to {len(HIDDEN)} numbers from 1 to the model's own, {list(network.widths)}"
        )
    return (*widths, *network.widths[len(widths) :])


def get_scheduled_widths(network: Vgg, pruning_level: int) -> tuple[int, ...]:
    """Return the widths of `network` at index `pruning_level` of WIDTH_SCHEDULE, in multiples of 8."""
    return tuple(
        min(width, max(8 * round(width * s / 8), 8))
        for width, s in zip(network.widths, WIDTH_SCHEDULE[pruning_level], strict=True)
    )


def select_channels(network: Vgg, widths: Sequence[int]) -> dict[int, Tensor]:
    """Return, for each hidden layer, the `widths` channels with the largest mean absolute weight in their consumers."""
    kept = {}
    for index, width in zip(HIDDEN, widths, strict=True):
        consumers = [
            layer.conv.weight for layer, source in zip(network.layers, INPUT_LAYERS, strict=True) if source == index
        ]
        kept[index] = torch.cat(consumers).abs().mean((0, 2, 3)).topk(width).indices.sort().values
    return kept


def prune_channels(network: Vgg, widths: Sequence[int]) -> Vgg:
    """Return a copy of `network` with only the selected channels in its hidden layers."""
    kept, layers = select_channels(network, widths), []
    for index, (layer, source) in enumerate(zip(network.layers, INPUT_LAYERS, strict=True)):
        old, outputs = layer.get_weights(), kept.get(index, slice(None))
        filters = old.filters[outputs] if source is None else old.filters[outputs][:, kept[source]]
        layers.append(Weights(filters, old.bias[outputs], old.norm and (old.norm[0][outputs], old.norm[1][outputs])))
    return Vgg(layers)


def _solve_least_squares(inputs: Sequence[Tensor], targets: Sequence[Tensor], kernel: int) -> tuple[Tensor, Tensor]:
    """Return the filters and bias that map `inputs` to `targets` with the least ridge-regularized error."""
    gram = moments = torch.zeros((), dtype=torch.float64)
    for values, target in zip(inputs, targets, strict=True):
        sample_indices = torch.randperm(target[0, 0].numel())[:SAMPLES_PER_IMAGE]
        patches = functional.pad(
            functional.unfold(values, kernel, padding=kernel // 2)[0][:, sample_indices], (0, 0, 0, 1), value=1
        )
        gram, moments = (
            gram + (patches @ patches.T).double(),
            moments + (patches @ target[0].flatten(1)[:, sample_indices].T).double(),
        )
    solution = torch.linalg.solve(gram + RIDGE * gram.diagonal().mean() * torch.eye(len(gram)), moments).T.float()
    return solution[:, :-1].reshape(len(solution), -1, kernel, kernel), solution[:, -1]


@torch.no_grad()
def refit_pruned_layers(teacher: Vgg, widths: Sequence[int], images: Tensor) -> Vgg:
    """Return a pruned network whose layers are fitted in sequence to the teacher's kept channels on `images`.

    The fit compensates for the dropped channels, and absorbs the batch norms. Each hidden channel is also scaled to
    unit RMS, which suits both the optimizer and INT8's one range per tensor.
    """
    kept, student = select_channels(teacher, widths), []
    teacher_activations: dict[int | None, Sequence[Tensor]] = {None: images.split(1)}
    student_activations = dict(teacher_activations)
    for index, (layer, source) in enumerate(zip(teacher.layers, INPUT_LAYERS, strict=True)):
        responses = [layer.conv(values) for values in teacher_activations[source]]
        targets = [response[:, kept.get(index, slice(None))] for response in responses]
        filters, bias = _solve_least_squares(student_activations[source], targets, layer.conv.kernel_size[0])
        if layer.hidden:
            rms = torch.stack([t.relu().square().mean((0, 2, 3)) for t in targets]).mean(0).sqrt()
            rms = rms + 0.1 * rms.mean() + 1e-12
            filters, bias = filters / rms[:, None, None, None], bias / rms
        student.append(Weights(filters, bias))
        fitted = Layer(index, student[-1])
        teacher_activations[index], student_activations[index] = (
            [layer.apply_activation(r) for r in responses],
            [fitted(values) for values in student_activations[source]],
        )
        if source not in INPUT_LAYERS[index + 1 :]:
            del teacher_activations[source], student_activations[source]
    return Vgg(student)
