"""The one place where a model's metadata and the user's settings become `core.Params`."""

from superpoint_ros.core import Params
from superpoint_ros.models.model import Model
from superpoint_ros.settings.base import FOLLOW_MODEL, FOLLOW_PROFILE
from superpoint_ros.settings.extractor import ExtractorSettings


def make_decoder_params(
    model: Model, size: tuple[int, int], settings: ExtractorSettings, dequantized: bool = False
) -> Params:
    """Return the parameters that decode `model`'s outputs.

    Args:
        model: Supplies the quantization, and the values that `settings` leaves to the model.
        size: Width and height of the network's input in pixels, without padding.
        settings: The user's choices.
        dequantized: Whether the tensors come from `Model.run_dequantized`.
    """
    longer_side, metadata = max(size), model.metadata
    column_count, row_count = (max(round(settings.spread_grid * side / longer_side), 1) for side in size)
    threshold, grid, rounds = settings.detection_threshold, settings.descriptor_grid, settings.nms_refinement_rounds
    return Params(
        profile=settings.profile,
        model_width=size[0],
        model_height=size[1],
        topk_capacity=settings.max_keypoints,
        detection_threshold=None if threshold == FOLLOW_PROFILE else threshold,
        nms_radius=min(settings.nms_radius, longer_side),
        border_margin=min(settings.border_margin, longer_side),
        logits_quantization=None if dequantized else model.quantization[0],
        descriptors_quantization=None if dequantized else model.quantization[1],
        descriptor_grid=metadata.descriptor_grid if grid == "auto" else grid,
        nms_refinement_rounds=metadata.nms_refinement_rounds if rounds == FOLLOW_MODEL else rounds,
        break_ties=True,
        spread_grid=(column_count, row_count) if settings.spread_grid else None,
        subpixel=settings.subpixel,
    )
