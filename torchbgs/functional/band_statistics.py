"""Statistics of wavelet bands, for FWFC. Bands have the layout of `HaarSWT`, (B,C,levels,4,H,W)."""

import math

import torch
from torch import Tensor


def translation_weights(levels: int, correlation: float) -> Tensor:
    """Compute each level's mean correlation between a block's pixels and its centre (Eq. 9 and 10).

    Args:
        levels: the number of levels.
        correlation: between adjacent pixels.

    Returns:
        The weights, (levels,).

    >>> translation_weights(3, 0.7).round(decimals=2)
    tensor([0.7800, 0.6000, 0.3700])
    """
    offsets = [torch.arange(2**level) - (2**level - 1) / 2 for level in range(1, levels + 1)]
    return torch.stack([(correlation ** torch.hypot(offset[:, None], offset)).mean() for offset in offsets])


def noise_weights(deviations: Tensor, noise: Tensor) -> Tensor:
    """Compute the fraction of each band's deviation that is not noise (Eq. 11).

    Args:
        deviations, noise: standard deviations of the bands and of their noise, which broadcast.

    Returns:
        The weights, at least 0.05, so that a featureless scene has equal weights and not zeros.
    """
    return (1 - noise / deviations).clamp(min=0.05)


def estimate_noise(finest_diagonal: Tensor) -> Tensor:
    """Return the noise deviation (B,C), in grey levels, from the median of |HH1| (B,C,H,W), which ignores edges."""
    # A sort, because ONNX has no median.
    magnitudes = finest_diagonal.abs().flatten(2).sort(2).values
    # 0.6745 is the median of |N(0, 1)|, and averaging four pixels halved the deviation.
    return 2 * magnitudes[:, :, magnitudes.shape[2] // 2] / 0.6745


def compute_band_noise(noise: Tensor, levels: int) -> Tensor:
    """Return the deviation (B,C,levels,1,1,1) of white `noise` (B,C) at each level. Every level halves it."""
    factors = torch.tensor([0.5 ** (level + 1) for level in range(levels)], device=noise.device)
    return (noise[:, :, None] * factors)[:, :, :, None, None, None]


def compute_band_deviations(bands: Tensor) -> Tensor:
    """Return the spatial standard deviation of each band, (B,C,levels,4,1,1)."""
    return (bands - bands.mean([-2, -1], keepdim=True)).square().mean([-2, -1], keepdim=True).sqrt()


def compute_normal_density(squared_distance: Tensor, variance: Tensor) -> Tensor:
    """Return the normal density at a `squared_distance` in variances. The clamp prevents slow denormals."""
    return (-0.5 * squared_distance.clamp(max=80)).exp() * (2 * math.pi * variance).rsqrt()
