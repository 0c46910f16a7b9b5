"""Filters over square windows of the last two dimensions.

Each is a reduction of shifted views of a padded copy. That scripts, exports and compiles to vector loops, and
runs about twenty times faster than kornia's morphology or `max_pool2d`. The border is replicated, except by the
`_valid` filters, whose caller pads once for a whole chain of them.
"""

import torch
from torch import Tensor

from torchbgs.functional.padding import crop, extend
from torchbgs.functional.reductions import reduce_planes


def get_taps(image: Tensor, dim: int, size: int, dilation: int = 1) -> list[Tensor]:
    """Slice the taps of an unpadded one-dimensional filter.

    Args:
        image: a tensor (...,H,W).
        dim: -2 for rows or -1 for columns.
        size: the number of taps.
        dilation: the distance between adjacent taps.

    Returns:
        `size` views, each shorter than `image` by `(size - 1) * dilation` along `dim`.
    """
    return [crop(image, dim, tap * dilation, (size - 1 - tap) * dilation) for tap in range(size)]


def get_shifts(image: Tensor, dim: int, size: int) -> list[Tensor]:
    """Slice each pixel's centred neighbors along one dimension.

    Args:
        image: a tensor (...,H,W).
        dim: -2 for rows or -1 for columns.
        size: the number of neighbors including the pixel, odd.

    Returns:
        `size` tensors, each shaped as `image`.
    """
    return get_taps(extend(image, dim, size // 2, size // 2), dim, size)


def get_window(image: Tensor, size: int) -> list[Tensor]:
    """Slice each pixel's centred window.

    Args:
        image: a tensor (...,H,W).
        size: the window's side, odd.

    Returns:
        `size * size` tensors in row-major order, each shaped as `image`.
    """
    # With this many reads of the result, two copies compile to faster code than `pad_replicate`'s row lookup.
    padded = extend(extend(image, -1, size // 2, size // 2), -2, size // 2, size // 2)
    neighbors: list[Tensor] = []
    for row in get_taps(padded, -2, size):
        neighbors += get_taps(row, -1, size)
    return neighbors


def _filter_window(image: Tensor, size: int, operation: str) -> Tensor:
    """Return the "sum", "max" or "min" of each `size` x `size` window, as two separable passes."""
    for dim in [-2, -1]:
        image = reduce_planes(get_shifts(image, dim, size), operation)
    return image


def _filter_valid(image: Tensor, dilations: list[int], operation: str) -> Tensor:
    """Apply one unpadded 3x3 "sum", "max" or "min" filter for each of the `dilations`."""
    for dilation in dilations:
        for dim in [-2, -1]:
            image = reduce_planes(get_taps(image, dim, 3, dilation), operation)
    return image


def box_sum(image: Tensor, size: int) -> Tensor:
    """Sum each window.

    Args:
        image: numbers (...,H,W).
        size: the window's side, odd.

    Returns:
        The sums, with the shape and dtype of `image`.
    """
    return _filter_window(image, size, "sum")


def dilate(mask: Tensor, size: int) -> Tensor:
    """Take the maximum of each window.

    Args:
        mask: bools or numbers (...,H,W).
        size: the window's side, odd.

    Returns:
        The maxima, with the shape and dtype of `mask`.

    >>> dilate(torch.tensor([[0, 0, 1, 0, 0]]), 3)
    tensor([[0, 1, 1, 1, 0]])
    """
    return _filter_window(mask, size, "max")


def erode(mask: Tensor, size: int) -> Tensor:
    """Take the minimum of each window.

    Args:
        mask: bools or numbers (...,H,W).
        size: the window's side, odd.

    Returns:
        The minima, with the shape and dtype of `mask`.
    """
    return _filter_window(mask, size, "min")


def closing(mask: Tensor, size: int) -> Tensor:
    """Dilate, then erode.

    Args:
        mask: bools or numbers (...,H,W).
        size: the window's side, odd.

    Returns:
        `mask` with gaps narrower than `size` filled, in its shape and dtype.
    """
    return erode(dilate(mask, size), size)


def median(mask: Tensor, size: int) -> Tensor:
    """Take the majority of each window.

    Args:
        mask: zeros and ones (...,H,W), of any dtype.
        size: the window's side, odd.

    Returns:
        A bool mask of the same shape.
    """
    return box_sum(mask.float(), size) > size * size // 2


def blur_valid(image: Tensor, dilations: list[int]) -> Tensor:
    """Average a wide window with few taps.

    Args:
        image: floats (...,H,W).
        dilations: one 3x3 box filter for each. `[1]` gives a 3x3 window and `[1, 3]` a 9x9 one.

    Returns:
        The means, smaller than `image` by `sum(dilations)` on each side.

    >>> blur_valid(torch.tensor([[0.0, 0.0, 9.0, 0.0, 0.0, 0.0]] * 3), [1]).round()
    tensor([[3., 3., 3., 0.]])
    """
    return _filter_valid(image, dilations, "sum") * (1 / 9 ** len(dilations))


def dilate_valid(image: Tensor, dilations: list[int]) -> Tensor:
    """Take the maximum of a wide window with few taps.

    Args:
        image: bools or numbers (...,H,W).
        dilations: as for `blur_valid`.

    Returns:
        The maxima, smaller than `image` by `sum(dilations)` on each side.
    """
    return _filter_valid(image, dilations, "max")


def apply_mask_sign(score: Tensor, mask: Tensor) -> Tensor:
    """Make a score agree with a filtered mask.

    Args:
        score: floats.
        mask: bools that broadcast against `score`.

    Returns:
        A score that is positive exactly on `mask`. It increases with `score` on both sides, so gradients
        keep their sign where the filter changed a pixel's label.

    >>> apply_mask_sign(torch.tensor([2.0, -1.0, 1.0]), torch.tensor([True, True, False]))
    tensor([ 2.5000,  0.2500, -0.2500])
    """
    sign = torch.where(mask, 1.0, -1.0)
    margin = sign * score
    return sign * torch.where(margin > 0, margin + 0.5, 0.5 / (1 + margin.abs()))
