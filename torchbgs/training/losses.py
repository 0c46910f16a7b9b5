"""The training losses. Every tensor is (B,1,h,w) unless stated."""

from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, max_pool2d, smooth_l1_loss

from torchbgs.models.fusion_net.statistics import compute_update_rate
from torchbgs.training.rollout import Targets


def compute_cross_entropy(mask_logit: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted cross-entropy. Small objects and their surroundings count four times."""
    is_sparse = avg_pool2d(avg_pool2d(label, (15, 1), 1, (7, 0)), (1, 15), 1, (0, 7)) < 0.15
    is_near_small_object = (max_pool2d(label, 5, 1, 2) > 0.3) & is_sparse
    return binary_cross_entropy_with_logits(mask_logit, label, weight * (1 + 3 * is_near_small_object))


def compute_dice_loss(mask_logit: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    """Return the mean of each frame's soft 1 - F. In a frame without objects, it penalises any false positive."""
    probability, dims = mask_logit.sigmoid() * weight, (1, 2, 3)
    overlap, total = (probability * label).sum(dims), (probability + label * weight).sum(dims)
    return 1 - ((2 * overlap + 3) / (total + 3)).mean()


def compute_background_loss(rate_logit: Tensor, targets: Targets) -> Tensor:
    """Return the robust distance from the updated background to the true one."""
    error = compute_update_rate(rate_logit) * targets.residual - targets.background_error
    return (error.abs().sum(1, keepdim=True).log1p() * targets.visible).mean()


def compute_distillation_loss(logits: tuple[Tensor, Tensor], teacher_logits: tuple[Tensor, Tensor]) -> Tensor:
    """Return the distance from the teacher's mask and rate logits."""
    (mask_logit, rate_logit), (teacher_mask_logit, teacher_rate_logit) = logits, teacher_logits
    probability = teacher_mask_logit.sigmoid()
    mask_term = binary_cross_entropy_with_logits(mask_logit, probability, reduction="none")
    rate_term = 2 * (rate_logit.sigmoid() - teacher_rate_logit.sigmoid()).square()
    rate_term = rate_term + 0.02 * smooth_l1_loss(rate_logit, teacher_rate_logit, reduction="none")
    return (3 * mask_term + rate_term).mean()
