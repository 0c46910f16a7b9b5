"""Spatial filters of BandFusion. None pads: the caller adds a margin once, and each filter consumes part of it."""

import torch
from torch import Tensor

from torchbgs.functional.morphology import get_taps
from torchbgs.functional.padding import crop


def compute_gradients(image: Tensor, distance: int) -> list[Tensor]:
    """Return the vertical and horizontal central differences, which consume a margin of `distance`."""
    gradients: list[Tensor] = []
    for dim in [-2, -1]:
        before, after = get_taps(crop(image, -3 - dim, distance, distance), dim, 2, 2 * distance)
        gradients.append(after - before)
    return gradients


def pool_along_edges(values: Tensor, guides: Tensor, softness: Tensor, dilations: list[int]) -> Tensor:
    """Apply an edge-preserving `blur_valid`: two pixels mix as far as they are similar in at least one guide.

    Args:
        values: (B,1,H,W).
        guides: (B,G,C,H,W). The distance within a guide is the L1 norm over its channels.
        softness: (B,1,H,W), the distance at which a weight falls to 1/4. A pixel with 0 mixes with no other.
        dilations: as for `blur_valid`.

    Returns:
        The pooled `values`, smaller by `sum(dilations)` on each side.
    """
    for dilation in dilations:
        for dim in [-2, -1]:
            distances = (crop(guides, dim, dilation, 0) - crop(guides, dim, 0, dilation)).abs().sum(2)
            scale = torch.minimum(crop(softness, dim, dilation, 0), crop(softness, dim, 0, dilation)).square()
            weights = (scale / (scale + distances.amin(1, keepdim=True).square() + 1e-6)).square()
            weight_before, weight_after = get_taps(weights, dim, 2, dilation)
            before, centre, after = get_taps(values, dim, 3, dilation)
            total = 0.6 * centre + weight_before * before + weight_after * after
            values = total / (0.6 + weight_before + weight_after)
            guides, softness = crop(guides, dim, dilation, dilation), crop(softness, dim, dilation, dilation)
    return values


def average_frame(plane: Tensor) -> Tensor:
    """Return the mean over the last two dimensions, which are kept with size 1."""
    return plane.mean([-2, -1], keepdim=True)
