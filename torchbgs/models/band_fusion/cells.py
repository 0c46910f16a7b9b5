"""An image as cells of 2x2 pixels. Cell means have a quarter of the elements and half the noise deviation."""

import torch
from torch import Tensor

from torchbgs.functional.barrier import stored
from torchbgs.functional.padding import crop
from torchbgs.functional.reductions import concatenate_channels


def split_cells(image: Tensor, rows: int, columns: int) -> Tensor:
    """Rearrange (B,C,H,W) into (B,4,C,rows,columns): each cell's pixels, row-major. The border is replicated.

    >>> split_cells(torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]]), 1, 1).flatten()
    tensor([1., 2., 3., 4.])
    """
    corners: list[Tensor] = []
    for row_offset in range(2):
        selected_rows = select_alternate(image, 2, row_offset, rows)
        for column_offset in range(2):
            corners.append(select_alternate(selected_rows, 3, column_offset, columns))
    return concatenate_channels(corners).unflatten(1, [4, image.shape[1]])


def select_alternate(image: Tensor, dim: int, start: int, count: int) -> Tensor:
    """Return `count` slices along `dim`, every second one from `start`. The border is replicated."""
    # With a slice, `count` would be a symbolic function of the frame size, which takes minutes to compile.
    index = (2 * torch.arange(count, device=image.device) + start).clamp(max=image.shape[dim] - 1)
    return image.index_select(dim, index)


def compute_cell_means(corners: Tensor) -> list[Tensor]:
    """Return one plane per channel. Separate planes fuse into one loop with the other per-plane operations."""
    return [channel.mean(1) for channel in corners.split(1, 2)]


def join_cells(corners: Tensor, height: int, width: int) -> Tensor:
    """Invert `split_cells`."""
    rows, columns = corners.shape[3], corners.shape[4]
    y, x = torch.arange(height, device=corners.device)[:, None], torch.arange(width, device=corners.device)
    index = stored((y % 2 * 2 * rows + y // 2) * columns) + stored(x % 2 * rows * columns + x // 2)
    return stored(corners.transpose(1, 2)).flatten(2)[:, :, index]


def upsample_along_edges(values: Tensor, guide: Tensor, corners: Tensor, softness: Tensor) -> Tensor:
    """Upsample `values` to the shape of `corners`, (B,4,1,h,w). `values` and `guide` have a margin of 1.

    A pixel averages its own cell and the two nearest, weighted by how close their `guide` is to its own value.
    """
    pixels, inverse_softness = corners.flatten(1, 2).unflatten(1, [2, 2]), stored(1 / softness)[:, None]
    total, weights = torch.zeros_like(pixels), torch.zeros_like(pixels)
    for base_weight, value, neighbor in zip(
        [2.0, 1.0, 1.0], get_adjacent_cells(values), get_adjacent_cells(guide)
    ):
        weight = base_weight * (1 / (1 + (inverse_softness * (pixels - neighbor)).square()).square())
        total, weights = total + weight * value, weights + weight
    return (total / weights).flatten(1, 2)[:, :, None]


def get_adjacent_cells(padded: Tensor) -> list[Tensor]:
    """Return each pixel's own, vertically nearest and horizontally nearest cell, broadcastable to (B,2,2,h,w)."""
    padded_rows, padded_columns = crop(padded, -1, 1, 1), crop(padded, -2, 1, 1)
    vertical = concatenate_channels([crop(padded_rows, -2, 0, 2), crop(padded_rows, -2, 2, 0)])
    horizontal = concatenate_channels([crop(padded_columns, -1, 0, 2), crop(padded_columns, -1, 2, 0)])
    return [crop(padded_rows, -2, 1, 1)[:, None], vertical[:, :, None], horizontal[:, None]]
