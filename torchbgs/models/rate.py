"""Validation of the `learning_rate` argument of a model call."""

import torch
from torch import Tensor


def broadcast_rate(learning_rate: Tensor, frames: Tensor, check_values: bool) -> Tensor:
    """Return `learning_rate` as a step's `rate`: (1,1,1,1) for a scalar, and otherwise (B,1,H,W).

    Raises:
        ValueError: if its shape does not broadcast; or if `check_values` and it is negative or not finite.
    """
    if not torch.jit.is_scripting():
        learning_rate = torch.as_tensor(learning_rate)
        check_values = check_values and not torch.compiler.is_compiling()
    if check_values and not bool((learning_rate.isfinite() & (learning_rate >= 0)).all()):
        raise ValueError("learning_rate must be finite and not negative. Learn its logarithm and pass exp().")
    rate = learning_rate.to(frames.device)
    if rate.numel() == 1:
        return rate.reshape(1, 1, 1, 1)
    shape = [frames.shape[0], 1, frames.shape[-2], frames.shape[-1]]
    if rate.dim() not in [2, 4] or any(
        [rate.shape[dim] not in [1, shape[dim]] for dim in range(-rate.dim(), 0)]
    ):
        raise ValueError(f"learning_rate must be a scalar, (H,W) or broadcast to {shape}, got {rate.shape}.")
    return rate.expand(shape)
