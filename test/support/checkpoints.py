"""Small random networks under the tensor names of the published families, and their plain forward pass."""

import torch
from torch.nn import functional

WIDTHS = (16, 16, 16, 16, 24, 24, 32, 32)
SHAPES = [*zip(WIDTHS, (1, *WIDTHS), [3] * 8, strict=False), (32, 32, 3), (65, 32, 1), (32, 32, 3), (48, 32, 1)]
NAMES = {
    "magicleap": [f"conv{block}{half}" for block in "1234PD" for half in "ab"],
    "huggingface": [
        *(f"encoder.conv_blocks.{block}.conv_{half}" for block in range(4) for half in "ab"),
        *(f"keypoint_decoder.conv_score_{half}" for half in "ab"),
        *(f"descriptor_decoder.conv_descriptor_{half}" for half in "ab"),
    ],
    "rpautrat": [
        *(f"backbone.{block}.{half}.conv" for block in range(4) for half in range(2)),
        *(f"{head}.{half}.conv" for head in ("detector", "descriptor") for half in range(2)),
    ],
}
NORM = ("running_mean", "running_var", "weight", "bias")


def make_random_state_dict(family):
    torch.manual_seed(0)
    state = {}
    for name, (outputs, inputs, kernel) in zip(NAMES[family], SHAPES, strict=True):
        state[f"{name}.weight"] = torch.randn(outputs, inputs, kernel, kernel) * (2 / inputs) ** 0.5 / kernel
        state[f"{name}.bias"] = torch.randn(outputs) / 20
        if family == "rpautrat":
            norm = name.replace(".conv", ".bn")
            values = torch.rand(4, outputs) + torch.tensor([[0], [0.5], [0.5], [-0.5]])
            values[2, 0] *= -1  # a negative scale does not commute with pooling
            state |= {f"{norm}.{part}": row for part, row in zip(NORM, values, strict=True)}
            state[f"{norm}.num_batches_tracked"] = torch.tensor(0)
    return state


def forward(state, family, gray):
    def layer(index, values):
        name = NAMES[family][index]
        values = functional.conv2d(values, state[f"{name}.weight"], state[f"{name}.bias"], padding="same")
        values = values if index in (9, 11) else values.relu()
        if family == "rpautrat":
            values = functional.batch_norm(values, *(state[f"{name[:-4]}bn.{part}"] for part in NORM), eps=1e-3)
        return functional.max_pool2d(values, 2) if index in (1, 3, 5) else values

    values = torch.from_numpy(gray)[None, None] / 255
    for index in range(8):
        values = layer(index, values)
    return [layer(first + 1, layer(first, values))[0].permute(1, 2, 0).numpy() for first in (8, 10)]
