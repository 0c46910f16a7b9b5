"""Hints to the kernel compiler. Eager, scripted and exported runs ignore them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# Both are set only while a kernel or a package is traced. `masked_index` is torch's private masked load.
is_tracing_kernel = False
masked_index: Callable[..., Tensor]


def stored(values: Tensor) -> Tensor:
    """Make a kernel write an intermediate to memory once, instead of recomputing it in each consumer.

    Args:
        values: any tensor.

    Returns:
        `values`, numerically unchanged.
    """
    if torch.jit.is_scripting():
        return values
    if is_tracing_kernel:
        # Plain products: `values.stride()` holds max(1, size) terms, which prevent loop fusion.
        strides = [math.prod(values.shape[dim + 1 :]) for dim in range(values.dim())]
        return values.contiguous().as_strided(values.shape, strides)
    return values


def compute_where(needed: Tensor, values: Tensor, fill_value: int) -> Tensor:
    """Select as `torch.where` does, and let a kernel skip the computation of `values` where it is not needed.

    A kernel skips each SIMD vector in which no pixel is needed. It computes in that branch every intermediate that
    has no other use and is not `stored`.

    Args:
        needed: bools that broadcast to `values`.
        values: a tensor with the batch first.
        fill_value: the result elsewhere.

    Returns:
        `values` where `needed` is True, and `fill_value` elsewhere.
    """
    if torch.jit.is_scripting():
        return torch.where(needed, values, fill_value)
    if is_tracing_kernel:
        streams = torch.arange(values.shape[0], device=values.device)
        return masked_index(values, needed.expand_as(values), [streams], fill_value)  # noqa: F821
    return torch.where(needed, values, fill_value)


def only_where(needed: Tensor, values: Tensor, fill_value: int = 0) -> Tensor:
    """Let a kernel skip a computation that few pixels need, as `compute_where` does, at no cost to an eager run.

    Args:
        needed: bools that broadcast to `values`.
        values: a tensor with the batch first.
        fill_value: a kernel's result elsewhere.

    Returns:
        `values` where `needed` is True, and either `values` or `fill_value` elsewhere.
    """
    if torch.jit.is_scripting():
        return values
    if is_tracing_kernel:
        return compute_where(needed, values, fill_value)
    return values
