"""Replicate padding and cropping of the last two dimensions."""

import torch
from torch import Tensor


def extend(image: Tensor, dim: int, before: int, after: int) -> Tensor:
    """Replicate the first and last slice along one dimension. `F.pad` does too, but compiles to a slow gather.

    Args:
        image: a tensor of any shape and dtype.
        dim: the dimension to pad.
        before, after: the number of copies of the first and of the last slice.

    Returns:
        A new tensor, `before + after` longer along `dim`.
    """
    shape = list(image.shape)
    shape[dim] = before
    head = image.narrow(dim, 0, 1).expand(shape)
    shape[dim] = after
    tail = image.narrow(dim, image.shape[dim] - 1, 1).expand(shape)
    # onnxruntime removes an expansion from length 1 to length 0, as if it changed nothing.
    parts = [head, image] if before > 0 else [image]
    return torch.cat(parts + [tail] if after > 0 else parts, dim)


def pad_replicate(image: Tensor, before: int, after: int | None = None) -> Tensor:
    """Pad (...,H,W) by `before` at the top and left, and by `after` (default `before`) at the bottom and right.

    >>> pad_replicate(torch.tensor([[1, 2]]), 1, 0)
    tensor([[1, 1, 2],
            [1, 1, 2]])
    """
    trailing = before if after is None else after
    # A kernel fuses the row lookup into the column padding, where a second `extend` would be a second copy.
    height = image.shape[-2]
    rows = torch.arange(-before, height + trailing, device=image.device).clamp(0, height - 1)
    return extend(image.index_select(-2, rows), -1, before, trailing)


def crop(image: Tensor, dim: int, before: int, after: int) -> Tensor:
    """Return a view without the first `before` and last `after` rows (`dim` -2) or columns (`dim` -1)."""
    # Constant bounds compile faster than `narrow` with a symbolic length.
    if after == 0:
        return image[..., before:] if dim == -1 else image[..., before:, :]
    return image[..., before:-after] if dim == -1 else image[..., before:-after, :]


def crop_border(image: Tensor, margin: int) -> Tensor:
    """Return a view without `margin` pixels on all four sides."""
    return crop(crop(image, -2, margin, margin), -1, margin, margin)
