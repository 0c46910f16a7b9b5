"""Combines frames with their soft mask a few rows at a time, so that the temporaries stay in the CPU's cache."""

from collections.abc import Callable

from torch import Tensor

from torchbgs.utils.allocator import allocate_tensor

TILE_PIXELS = 2**18
# `MaskTransform.combine`: from frames and their soft mask to the result.
type Combine = Callable[[Tensor, Tensor], Tensor]


def allocate_result(combine: Combine, frames: Tensor) -> Tensor:
    pixel = frames[..., :1, :1]
    combined = combine(pixel, pixel.narrow(-3, 0, 1).float())
    return allocate_tensor((*combined.shape[:-2], *frames.shape[-2:]), combined.dtype, frames.device)


def combine_tiles(combine: Combine, frames: Tensor, score: Tensor, result: Tensor) -> None:
    """Write `combine(frames, score.sigmoid())` into `result`."""
    row_count = max(1, TILE_PIXELS * score.shape[-2] // score.numel())
    for tile, score_tile, target in zip(*(each.split(row_count, -2) for each in (frames, score, result))):
        target.copy_(combine(tile, score_tile.sigmoid()))
