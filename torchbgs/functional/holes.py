"""The holes of a mask."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbgs.functional.components import label_runs


def find_holes(mask: Tensor) -> Tensor:
    """Return 1 where a zero of `mask`, (...,H,W), has no 4-connected path of zeros to the border, in its dtype.

    >>> find_holes(torch.tensor([[0, 1, 0], [1, 0, 1], [0, 1, 0]])).tolist()
    [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
    """
    # Runs that wrap to the next row or image pass through the zero border, so they belong to component 0.
    padded = pad(mask.to(torch.bool), [1, 1, 1, 1])
    flat = padded.flatten()
    transitions = (flat[1:] ^ flat[:-1]).nonzero()[:, 0] + 1
    starts, ends = pad(transitions[1::2], [1, 0]), pad(transitions[0::2], [0, 1], value=float(len(flat)))
    is_hole = (label_runs(starts, ends, padded.shape[-1], 4)[:-1] > 0).to(torch.int8)

    increments = torch.zeros_like(flat, dtype=torch.int8)
    increments[starts[:-1]] = is_hole
    increments[ends[:-1]] = -is_hole
    holes = increments.cumsum(0, dtype=torch.int8).view(padded.shape)
    return holes[..., 1:-1, 1:-1].to(mask.dtype).contiguous()
