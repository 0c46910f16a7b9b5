"""Conversion between pixels and square cells. Both directions are separable, and vectorise along rows."""

import torch
from torch import Tensor

from torchbgs.functional import barrier
from torchbgs.functional.barrier import stored
from torchbgs.functional.morphology import box_sum
from torchbgs.functional.padding import extend


def get_cell_size(height: int, width: int) -> int:
    """Return the side, from 1 to 8 pixels, that gives about 15,000 cells. It has no branch, so it exports.

    >>> get_cell_size(240, 320), get_cell_size(480, 720), get_cell_size(1080, 1920)
    (2, 4, 8)
    """
    cell_size = 1 + min(height * width // 25_000, 1)
    for side in range(3, 9):
        cell_size += min(height * width // (15_000 * side * side), 1)
    return create_size_symbol(cell_size)


def count_cells(length: int, cell_size: int) -> int:
    return create_size_symbol((length + cell_size - 1) // cell_size)


def create_size_symbol(size: int) -> int:
    """Return `size`. An export for any frame size gets a new symbol, because long expressions take minutes."""
    if not torch.jit.is_scripting() and isinstance(size, torch.SymInt):
        size = torch.full([], size).item()
        torch._check(size >= 1)
    return size


def select_range(image: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return `image.narrow(dim, start, length)`, with the last slice repeated past the end."""
    # An export must serve every size without a branch. A kernel records the comparison as a guard.
    is_symbolic = (
        not torch.jit.is_scripting() and isinstance(length, torch.SymInt) and not barrier.is_tracing_kernel
    )
    if not is_symbolic and start + length <= image.shape[dim]:
        return image.narrow(dim, start, length)
    return image.index_select(
        dim, (torch.arange(length, device=image.device) + start).clamp(max=image.shape[dim] - 1)
    )


def pool_cells(image: Tensor, cell_size: int, rows: int, columns: int) -> Tensor:
    """Return the cell means (B,C,rows,columns) of `image`. Past its edge, the border is replicated."""
    for dim, count in [(2, rows), (3, columns)]:
        blocks = select_range(image, dim, 0, count * cell_size).unflatten(dim, [count, cell_size])
        image = stored(blocks.sum(dim + 1))
    return image / (cell_size * cell_size)


def upsample_cells(cells: Tensor, cell_size: int, height: int, width: int) -> Tensor:
    """Interpolate `cells` bilinearly to (B,C,height,width)."""
    # Output element `index * cell_size + offset` lies between the padded cells `index` and `index + 1`.
    offsets = torch.arange(cell_size, dtype=cells.dtype, device=cells.device)
    fractions = (offsets + (1 - cell_size % 2) / 2) / cell_size
    for dim, length in [(3, width), (2, height)]:
        lower, upper = (
            extend(cells, dim, 1, 0).unsqueeze(dim + 1),
            extend(cells, dim, 0, 1).unsqueeze(dim + 1),
        )
        cells = lower.addcmul(upper - lower, fractions if dim == 3 else fractions[:, None])
        if not torch.jit.is_scripting() and barrier.is_tracing_kernel and dim == 3 and cell_size > 2:
            cells = stored(cells)  # its loop is then vectorised over the pixels of a cell
        cells = select_range(cells.flatten(dim, dim + 1), dim, (cell_size + 1) // 2, length)
    return cells


def upsample_along_edges(values: Tensor, cell_guide: Tensor, guide: Tensor, cell_size: int) -> Tensor:
    """Interpolate `values`, in [-4, 4], to the size of `guide`, and move their boundaries onto its edges.

    This is a guided filter (He, Sun and Tang): each cell fits `values` as a linear function of guide over its
    3x3 neighbourhood. The slope is weighted by the fit's R squared, so that texture does not enter the mask.
    """
    mean_guide, mean_value = box_sum(cell_guide, 3) / 9, box_sum(values, 3) / 9
    covariance = box_sum(cell_guide * values, 3) / 9 - mean_guide * mean_value
    guide_variance = box_sum(cell_guide.square(), 3) / 9 - mean_guide.square() + 25
    value_variance = box_sum(values.square(), 3) / 9 - mean_value.square() + 0.16
    slope = covariance / guide_variance
    slope = slope * slope * covariance / value_variance
    height, width = guide.shape[2], guide.shape[3]
    # In this order, an eager run holds two full-size planes at a time.
    product = upsample_cells(slope, cell_size, height, width) * guide
    return product.add_(upsample_cells(values - slope * cell_guide, cell_size, height, width))
