"""A logarithm that a CPU kernel inlines. Inductor's own calls a library, which takes three times as long."""

import math

import torch
from torch import Tensor

from torchbgs.functional import barrier

# The bits of sqrt(1/2) in float32.
SQRT_HALF_BITS = 0x3F3504F3


def log_positive(values: Tensor) -> Tensor:
    """Return the natural logarithm of `values`, which must be finite and at least 1e-37."""
    if torch.jit.is_scripting():
        return values.log()
    if barrier.is_tracing_kernel and values.is_cpu and values.dtype == torch.float32:
        return approximate_log(values)
    return values.log()


@torch.jit.unused
def approximate_log(values: Tensor) -> Tensor:
    """Return `log_positive(values)` for float32, to within 3 ULP, from the series of atanh."""
    bits = values.view(torch.int32)
    exponent = (bits - SQRT_HALF_BITS) >> 23
    mantissa = (bits - (exponent << 23)).view(torch.float32)  # from sqrt(1/2) to sqrt(2)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = 2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    return exponent.float() * math.log(2) + ratio * series
