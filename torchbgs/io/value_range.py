"""The range of values that 16-bit frames use. Thermal and scientific cameras fill a small part of 0 to 65535."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

ValueRange = tuple[int, int]

FULL_RANGE: ValueRange = (0, 65535)
SAMPLED_FRAME_COUNT = 32
NARROW_WIDTH = 2**14  # a wider range keeps at least 64 grey levels, and is not stretched
OUTLIER_FRACTION = 0.001


def validate_value_range(value_range: Sequence[int]) -> ValueRange:
    """Return `value_range` as a tuple.

    Raises:
        ValueError: unless it is two integers with 0 <= low < high <= 65535.
    """
    match value_range:
        case [int() as low, int() as high] if 0 <= low < high <= 65535:
            return low, high
    raise ValueError(f"value_range must be [low,high] with 0 <= low < high <= 65535, got {value_range}")


def _remove_defective_pixels(frame: Tensor) -> np.ndarray:
    """Subsample a frame to about 512x512 and apply a separable median of 3."""
    step = max(1, max(frame.shape[1:]) // 512)
    values = frame.numpy()[:, ::step, ::step]
    for axis in (1, 2):
        if values.shape[axis] >= 3:
            a, b, c = np.moveaxis(np.lib.stride_tricks.sliding_window_view(values, 3, axis), -1, 0)
            lower, upper = np.minimum(a, b), np.maximum(a, b)
            values = c.clip(lower, upper)
    return values


def _fit_range(histogram: np.ndarray, filtered_histogram: np.ndarray) -> ValueRange:
    values, filtered = np.flatnonzero(histogram), np.flatnonzero(filtered_histogram)
    # One step of the sensor becomes at most one grey level, so that noise is not amplified.
    min_width = 255 * int(np.diff(values).min()) if len(values) > 1 else 65535
    cumulative = filtered_histogram.cumsum() / filtered_histogram.sum()
    core_low, core_high = np.searchsorted(cumulative, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION]).tolist()
    # A small, very hot object saturates, and does not compress the rest of the scene.
    margin = max(core_high - core_low, min_width)
    plausible = values[(values >= filtered[0] - margin // 4) & (values <= filtered[-1] + margin // 4)]
    low, high = max(int(plausible[0]), core_low - margin), min(int(plausible[-1]), core_high + margin)
    width = max(high - low, min_width)
    if width >= NARROW_WIDTH:
        return FULL_RANGE
    low = int(np.clip((low + high - width) // 2, 0, 65535 - width))
    return low, low + width


def estimate_value_range(frames: Iterable[Tensor]) -> ValueRange:
    """Estimate the values that should map to black and white.

    Args:
        frames: a sample of a video's frames, (C, H, W). Only the first is read if it has 8 bits.

    Returns:
        The range without defective pixels; `FULL_RANGE` unless the frames are uint16 and the range is narrow.
    """
    histogram, filtered_histogram = np.zeros((2, 65536), np.int64)
    value_range = FULL_RANGE
    for frame in frames:
        if frame.dtype != torch.uint16:
            return FULL_RANGE
        histogram += np.bincount(frame.numpy().ravel(), minlength=65536)
        filtered_histogram += np.bincount(_remove_defective_pixels(frame).ravel(), minlength=65536)
        value_range = _fit_range(histogram, filtered_histogram)
    return value_range


def stretch_values(frame: Tensor, value_range: ValueRange) -> Tensor:
    """Map `value_range` of a uint16 frame linearly to 0..65535, and clamp. Other dtypes pass through."""
    if frame.dtype != torch.uint16 or value_range == FULL_RANGE:
        return frame
    low, high = value_range
    return frame.float().sub_(low).mul_(65535 / (high - low)).round_().clamp_(0, 65535).to(torch.uint16)
