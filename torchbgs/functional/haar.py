"""The undecimated Haar transform as shifted additions: twice as fast as `conv2d`, and unaffected by autocast."""

import torch
from torch import Tensor

from torchbgs.functional.morphology import get_taps
from torchbgs.functional.padding import pad_replicate


def create_haar_filters() -> Tensor:
    """Return the low-pass and high-pass filters (2,2). They average, so every band keeps the image's units."""
    return torch.tensor([[0.5, 0.5], [0.5, -0.5]])


def decompose_level(image: Tensor, dilation: int, filters: Tensor) -> list[Tensor]:
    """Return the bands LL, LH, HL and HH of (...,H,W), each of that shape. LH responds to horizontal edges.

    The two taps are `dilation` apart, as nearly centred as possible, and the border is replicated.

    >>> image = torch.tensor([[4.0, 4.0], [0.0, 0.0]])
    >>> [band[0, 0].item() for band in decompose_level(image, 1, create_haar_filters())]
    [2.0, 2.0, 0.0, 0.0]
    """
    left, right = get_taps(pad_replicate(image, dilation // 2, dilation - dilation // 2), -1, 2, dilation)
    bands: list[Tensor] = []
    for horizontal in filters.unbind(0):
        top, bottom = get_taps(horizontal[0] * left + horizontal[1] * right, -2, 2, dilation)
        for vertical in filters.unbind(0):
            bands.append(vertical[0] * top + vertical[1] * bottom)
    return bands
