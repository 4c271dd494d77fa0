"""Knowledge distillation (Hinton et al., 2015): losses between a student's outputs and a frozen teacher's.

Outputs are [N, 65, h, w] logits and [N, D, h, w] descriptor grids.
"""

from torch import Tensor
from torch.nn import functional

from superpoint_ros.core.profiles import DUSTBIN
from superpoint_ros.training.objectives.self_supervised import compute_weighted_mean

Outputs = tuple[Tensor, Tensor]

DESCRIPTOR_WEIGHT, DETECTOR_WEIGHT = 5, 8
BACKGROUND_WEIGHT = 0.005  # of the descriptor of a cell with no keypoint near it
TEMPERATURE = 2.0
MIN_KEYPOINT_SCORE, KEYPOINT_WEIGHT = 0.001, 12


def compute_kl_divergence(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return the mean over cells of KL(teacher ‖ student)."""
    teacher_log_scores = teacher_logits.log_softmax(1)
    return (teacher_log_scores.exp() * (teacher_log_scores - logits.log_softmax(1))).sum(1).mean()


def compute_cosine_distance(grids: Tensor, teacher_grids: Tensor) -> Tensor:
    """Return the [N, h, w] cosine distances between two descriptor grids."""
    return 1 - (functional.normalize(grids, dim=1) * functional.normalize(teacher_grids, dim=1)).sum(1)


def compute_descriptor_loss(student: Outputs, teacher: Outputs) -> Tensor:
    """Return the mean cosine distance, weighted by the teacher's keypoint probability in the surrounding cells."""
    weights = functional.avg_pool2d(1 - teacher[0].softmax(1)[:, DUSTBIN], 3, 1, 1) + BACKGROUND_WEIGHT
    return compute_weighted_mean(compute_cosine_distance(student[1], teacher[1]), weights)


def compute_distillation_loss(student: Outputs, teacher: Outputs) -> Tensor:
    """Return the loss of a bundled student."""
    detector_loss = compute_kl_divergence(student[0], teacher[0])
    return DESCRIPTOR_WEIGHT * compute_descriptor_loss(student, teacher) + DETECTOR_WEIGHT * detector_loss


def compute_hard_and_soft_loss(student: Outputs, teacher: Outputs) -> Tensor:
    """Return 2 × cross-entropy on the teacher's argmax + 2 × KL at TEMPERATURE + the mean cosine distance."""
    hard_loss = functional.cross_entropy(student[0], teacher[0].argmax(1))
    soft_loss = compute_kl_divergence(student[0] / TEMPERATURE, teacher[0] / TEMPERATURE) * TEMPERATURE**2
    return 2 * hard_loss + 2 * soft_loss + compute_cosine_distance(student[1], teacher[1]).mean()


def compute_compression_loss(student: Outputs, teacher: Outputs) -> Tensor:
    """Return the loss of `compress`. Without the keypoint term, a narrow student spends its channels on detection."""
    keypoint_mask = teacher[0].softmax(1)[:, :DUSTBIN].amax(1) > MIN_KEYPOINT_SCORE
    keypoint_loss = compute_weighted_mean(compute_cosine_distance(student[1], teacher[1]), keypoint_mask)
    return compute_hard_and_soft_loss(student, teacher) + KEYPOINT_WEIGHT * keypoint_loss
