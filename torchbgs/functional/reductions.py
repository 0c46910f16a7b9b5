"""Elementwise operations over lists of planes. Unlike a stacked tensor, a list compiles to one loop."""

import torch
from torch import Tensor

from torchbgs.functional import barrier


def reduce_planes(planes: list[Tensor], operation: str) -> Tensor:
    """Return the elementwise "sum", "max" or "min" of `planes`, accumulated from the first to the last."""
    result = planes[0]
    for plane in planes[1:]:
        if operation == "sum":
            result = result + plane
        elif result.dtype == torch.bool:
            result = result | plane if operation == "max" else result & plane
        else:
            result = torch.maximum(result, plane) if operation == "max" else torch.minimum(result, plane)
    return result


def sum_planes(planes: list[Tensor]) -> Tensor:
    return reduce_planes(planes, "sum")


def max_planes(planes: list[Tensor]) -> Tensor:
    return reduce_planes(planes, "max")


def min_planes(planes: list[Tensor]) -> Tensor:
    return reduce_planes(planes, "min")


def compute_abs_differences(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    return [(left - right).abs() for left, right in zip(first, second)]


def compute_squared_distance(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Return the squared Euclidean distance between two vectors that have one plane per component."""
    return sum_planes([(left - right).square() for left, right in zip(first, second)])


def concatenate_channels(images: list[Tensor]) -> Tensor:
    """Return `torch.cat(images, 1)`, which a kernel computes in six dimensions so that it is not channels-last."""
    if torch.jit.is_scripting():
        return torch.cat(images, 1)
    if barrier.is_tracing_kernel:
        return torch.cat([image[None, None] for image in images], 3)[0, 0]
    return torch.cat(images, 1)
