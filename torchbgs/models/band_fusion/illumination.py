"""Estimates and compensates global illumination changes.

`observed` and `expected` are the cell means of the frame and of the background, one plane per channel.
`is_background` is 1 outside the previous mask, and `variance` is that of the luma band.
"""

import torch
from torch import Tensor

from torchbgs.functional.barrier import stored
from torchbgs.functional.reductions import (
    compute_abs_differences,
    compute_squared_distance,
    concatenate_channels,
    max_planes,
    min_planes,
)
from torchbgs.models.band_fusion.pooling import average_frame


def estimate_exposure_change(
    observed: list[Tensor], expected: list[Tensor], variance: Tensor, is_background: Tensor
) -> Tensor:
    """Return each channel's relative change in brightness, (B,C,1,1), by weighted least squares.

    Weights fall so steeply with a cell's error that any unchanged region outweighs a large object.
    """
    scale = variance + 1
    weight = is_background * scale / (scale + compute_mean_squared_error(observed, expected) / 4).square()
    changes = [
        average_frame(weight * old * (new - old)) / (average_frame(weight * old * old) + 1e-3)
        for new, old in zip(observed, expected)
    ]
    return concatenate_channels(changes)


def compute_cell_gain(
    gain: Tensor, observed: list[Tensor], expected: list[Tensor], variance: Tensor, is_background: Tensor
) -> Tensor:
    """Return `gain` for each cell, or 1 for background cells that are unchanged, such as side bars and captions."""
    scaled = [factor * old for factor, old in zip(gain.split(1, 1), expected)]
    error = compute_mean_squared_error(observed, expected)
    limit = torch.minimum(compute_mean_squared_error(observed, scaled), compute_noise_limit(variance))
    is_unchanged = stored(torch.where(error < limit, is_background, 0.0))
    return gain + is_unchanged * (1 - gain)


def compute_mean_squared_error(observed: list[Tensor], expected: list[Tensor]) -> Tensor:
    return compute_squared_distance(observed, expected) * (1 / len(observed))


def compute_noise_limit(variance: Tensor) -> Tensor:
    """Return the mean squared error above which a cell has changed."""
    return 7 * variance + 2


def find_unlit_cells(observed: list[Tensor], expected: list[Tensor], sample: Tensor) -> Tensor:
    """Return 1 for cells that do not respond to illumination: black, or a side bar's colour, in both images.

    Side bars give two opposite corners one colour. `sample`, a plane of the background's first channel,
    distinguishes them from a uniform scene, in which that colour fills at least half the frame.
    """
    minimum, maximum = min_planes(observed + expected), max_planes(observed + expected)
    is_black = (maximum < 3) | ((minimum > 14) & (maximum < 18))  # limited-range black is 16
    corner = [stored(plane[..., :1, :1]) for plane in expected]
    opposite_corner = [plane[..., -1:, -1:] for plane in expected]
    corner_difference = max_planes(compute_abs_differences(corner, opposite_corner))
    coverage = average_frame(torch.where((sample - corner[0]).abs() < 2, 1.0, 0.0))
    tolerance = stored(torch.where((corner_difference < 2) & (coverage < 0.5), 2.0, 0.0))
    is_bar = max_planes(compute_abs_differences(observed + expected, corner + corner)) < tolerance
    return stored(torch.where(is_black | is_bar, 1.0, 0.0))


def apply_gain(background: Tensor, gain: Tensor, frame: Tensor) -> Tensor:
    """Return `background * gain`. A saturated value is only a lower bound, so there `frame` may raise it."""
    scaled = (gain * background).clamp(max=255)
    return torch.where(background > 250, torch.maximum(scaled, frame), scaled)


def detect_light_switch(
    observed: list[Tensor], expected: list[Tensor], variance: Tensor, is_unlit: Tensor
) -> Tensor:
    """Return 1 for a stream in which 80% of the cells changed, else 0. Unlit and saturated cells count half."""
    error = compute_mean_squared_error(observed, expected)
    is_changed = torch.where(error > compute_noise_limit(variance), 1.0, 0.0)
    discount = torch.where(min_planes(observed + expected) > 250, 0.5, 0.5 * is_unlit)
    return torch.where(average_frame(is_changed - 0.8 * (1 - discount)) > 0, 1.0, 0.0)
