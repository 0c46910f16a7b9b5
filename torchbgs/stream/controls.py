"""Validation and application of a stream's controls."""

import math

import torch
from torch import Tensor

from torchbgs.utils.transfer import is_asynchronous, upload_frames


def validate_controls(learning_rate: float, threshold: float) -> None:
    if learning_rate < 0 or not math.isfinite(learning_rate):
        raise ValueError(f"learning_rate must be finite and not negative, got {learning_rate}.")
    if math.isnan(threshold):
        raise ValueError("threshold must be a number, got NaN.")


def create_rate(learning_rate: float, hold: Tensor | None, frames: Tensor) -> Tensor:
    """Return a step's `rate`: (1,1,1,1), or (B,1,H,W) with 0 where `hold` is True."""
    rate = torch.full([1, 1, 1, 1], learning_rate, dtype=torch.float32, device=frames.device)
    if hold is None:
        return rate
    return (rate * ~broadcast_mask(hold, frames, "hold")).contiguous()


def broadcast_mask(mask: Tensor, frames: Tensor, name: str) -> Tensor:
    """Return `mask` as bool (B,1,H,W), on the device of `frames`."""
    if not torch.jit.is_scripting():
        mask = torch.as_tensor(mask)
    batch, height, width = frames.shape[0], frames.shape[-2], frames.shape[-1]
    if list(mask.shape[-2:]) != [height, width] or mask.numel() // (height * width) not in [1, batch]:
        raise ValueError(
            f"{name} must have shape ({height}, {width}) or ({batch}, 1, {height}, {width}), got {list(mask.shape)}."
        )
    if not torch.jit.is_scripting() and mask.is_cpu and is_asynchronous(frames.device):
        mask = upload_frames([mask], frames.device)
    return mask.to(frames.device, torch.bool).reshape(-1, 1, height, width).expand(batch, 1, height, width)


def apply_threshold(score: Tensor, threshold: float) -> Tensor:
    """Return `score > threshold`. torch's CPU comparison is not vectorised, and would add a sixth to a GMM step."""
    if not torch.jit.is_scripting() and score.is_cpu and not torch.compiler.is_compiling():
        return torch.from_numpy(score.detach().numpy() > float(threshold))
    return score > threshold


def normalize_indices(streams: list[int], batch_size: int) -> list[int]:
    """Return non-negative indices. Python callers may also pass one index, a tensor, or a bool for each stream."""
    if not torch.jit.is_scripting():
        selection = torch.as_tensor(streams).flatten()
        streams = (selection.nonzero()[:, 0] if selection.dtype == torch.bool else selection).tolist()
    if any([index < -batch_size or index >= batch_size for index in streams]):
        raise IndexError(f"streams must be indices into a batch of {batch_size}, got {streams}.")
    return [index % batch_size for index in streams]
