"""Operations on numeric settings, which are Python numbers except in a compiled kernel.

There they are zero-dimensional tensors, so that one kernel serves every value. Arithmetic, comparisons with
tensors and `clamp` accept both forms. These functions replace the operations that do not.
"""

import torch
from torch import Tensor


def truncate(value: float) -> int:
    """Return `int(value)`."""
    if not torch.jit.is_scripting() and isinstance(value, Tensor):
        return value.int()  # type: ignore[return-value]
    return int(value)


def fill_like(tensor: Tensor, value: float) -> Tensor:
    """Return `torch.full_like(tensor, value)`."""
    if not torch.jit.is_scripting() and isinstance(value, Tensor):
        return value.to(tensor.dtype).expand_as(tensor)
    return torch.full_like(tensor, value)


def is_neutral(value: float, neutral: float) -> bool:
    """Return whether a setting has its `Setting.neutral` value, which is never passed as a tensor."""
    if not torch.jit.is_scripting() and isinstance(value, Tensor):
        return False
    return value == neutral


def is_enabled(flag: bool) -> bool:
    """Return a bool setting whose `Setting.neutral` is False, so that only True is passed as a tensor."""
    if not torch.jit.is_scripting() and isinstance(flag, Tensor):
        return True
    return flag
