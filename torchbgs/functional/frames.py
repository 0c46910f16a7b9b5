"""Validation of frames, and their conversion to grey levels from 0 to 255."""

import sys

import torch
from torch import Tensor


def to_levels(frame: Tensor) -> Tensor:
    """Convert a frame to grey levels.

    One image gives the same levels in every dtype, so ties at a threshold resolve identically.

    Args:
        frame: uint8, uint16 or float in [0, 1], of any shape. Floats outside that range are clamped.

    Returns:
        float32 in [0, 255], or float64 if `frame` is.

    >>> to_levels(torch.tensor([0.0, 0.2, 1.0]))
    tensor([  0.,  51., 255.])
    """
    if frame.dtype == torch.uint8:
        return frame.float()
    if frame.dtype == torch.float64:
        return frame.clamp(0, 1) * 255
    if not frame.is_floating_point():
        return round_straight_through(frame.float() / 257, 256.0)
    # Half precision resolves no more than integer levels.
    return round_straight_through(
        frame.float().clamp(0, 1) * 255, 256.0 if frame.dtype == torch.float32 else 1.0
    )


def round_straight_through(values: Tensor, steps: float = 1.0) -> Tensor:
    """Round to multiples of `1 / steps`, with the identity's gradient. float64 is not rounded, for `gradcheck`."""
    if values.dtype == torch.float64:
        return values
    detached = values.detach()
    return (detached * steps).round() / steps + (values - detached)


def to_grey(frame: Tensor) -> Tensor:
    """Convert to BT.601 luma.

    Args:
        frame: floats, RGB (B,3,H,W) or grey (B,1,H,W).

    Returns:
        The luma (B,1,H,W), or `frame` itself if it is grey.
    """
    return frame if frame.shape[1] == 1 else compute_luma(list(frame.split(1, 1)))


def compute_luma(channels: list[Tensor]) -> Tensor:
    """Return the BT.601 luma of three RGB planes, or the only plane of a grey image."""
    if len(channels) == 1:
        return channels[0]
    return 0.299 * channels[0] + 0.587 * channels[1] + 0.114 * channels[2]


def check_tensor(frames: object) -> None:
    """Raise TypeError unless `frames` is a tensor."""
    if not isinstance(frames, Tensor):
        raise TypeError(
            f"Frames must be a tensor, got {type(frames).__name__}. "
            "For an (H,W,C) array, use torch.from_numpy(array).movedim(-1, 0)."
        )


@torch.jit.unused
def is_unbatched_video(frames: Tensor) -> bool:
    """Return whether `frames` is a `tv_tensors.Video` of shape (T,C,H,W), without importing torchvision."""
    tv_tensors = None if type(frames) is Tensor else sys.modules.get("torchvision.tv_tensors")
    return tv_tensors is not None and isinstance(frames, tv_tensors.Video) and frames.dim() == 4


def check_layout(frames: Tensor, any_channels: bool) -> None:
    """Raise TypeError for an unsupported dtype, and ValueError for an unsupported shape or channel count."""
    # TorchScript cannot name uint16, so it is identified by its size and signedness.
    is_uint16 = frames.element_size() == 2 and not frames.is_signed()
    if not (frames.dtype == torch.uint8 or is_uint16 or frames.is_floating_point()):
        raise TypeError(
            f"Frames must be uint8, uint16 or float in [0, 1], got {frames.dtype}. "
            "For values in 0..255, use frames.to(torch.uint8)."
        )
    shape = list(frames.shape)
    if frames.dim() not in [4, 5] or frames.numel() == 0:
        raise ValueError(
            f"Frames must be (B,C,H,W) or (B,T,C,H,W) with no empty dimension, got {shape}. "
            "Add a missing dimension with frames[None]."
        )
    channels = shape[-3]
    has_standard_channels = channels in [1, 3] or (any_channels and channels <= 4)
    if not has_standard_channels and shape[-1] in [1, 3, 4]:
        raise ValueError(
            f"Frames of shape {shape} look channels-last. Put channels first with frames.movedim(-1, -3)."
        )
    if not (has_standard_channels or any_channels):
        raise ValueError(f"Frames must have 1 (grey) or 3 (RGB) channels, got {channels}.")


def is_within_overshoot(low: Tensor, high: Tensor) -> Tensor:
    """Return whether the extrema of float frames are valid. Bicubic resizing exceeds [0, 1] by up to 0.45."""
    return (low >= -0.5) & (high <= 1.5)


def check_range(frames: Tensor) -> None:
    """Raise ValueError if float frames contain NaN or values outside [0, 1]. This synchronises with a GPU."""
    if not frames.is_floating_point():
        return
    low, high = torch.aminmax(frames.detach())
    if not bool(low.isfinite() & high.isfinite()):
        raise ValueError("Frames contain NaN or infinite values. Replace them with torch.nan_to_num(frames).")
    if float(low) >= 0 and float(high) <= 1:
        return
    # Resizing overshoots at edges only.
    mean_excess = float((frames.detach().float() - frames.detach().float().clamp(0, 1)).abs().mean())
    if not bool(is_within_overshoot(low, high)) or mean_excess > 0.02:
        raise ValueError(
            f"Float frames must lie in the range [0, 1], got {float(low)} to {float(high)}. "
            "Divide 0..255 by 255 or pass uint8, and normalise only after this model."
        )
