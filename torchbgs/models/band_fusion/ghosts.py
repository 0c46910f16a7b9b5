"""Detects ghosts: regions that are foreground because the background image shows an object that has left."""

from torch import Tensor

from torchbgs.functional.morphology import blur_valid
from torchbgs.functional.padding import pad_replicate
from torchbgs.models.band_fusion.pooling import compute_gradients


def score_ghosts(colours: Tensor, mask: Tensor) -> Tensor:
    """Return a score that is positive near contours of `mask` that are stronger in the background than in the frame.

    `colours` is `Comparison.colours`. It and `mask` have a margin of 2.
    """
    scores: list[Tensor] = []
    for contour, gradient in zip(compute_gradients(mask, 2), compute_gradients(colours, 2)):
        in_frame, in_background = compute_norm(gradient[:, 0]), compute_norm(gradient[:, 0] - gradient[:, 1])
        scores.append(contour.abs() * (in_background - 1.7 * in_frame))
    return blur_valid(pad_replicate(scores[0] + scores[1], 17), [1, 3, 9, 4])


def compute_norm(colours: Tensor) -> Tensor:
    """Return the Euclidean norm over the channels, without a gradient."""
    return colours.detach().square().sum(1, keepdim=True).sqrt()
