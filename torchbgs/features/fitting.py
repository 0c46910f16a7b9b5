"""The default channel selection: the least-squares combination of features that best predicts a smoothed frame."""

import torch
from torch import Tensor

from torchbgs.functional.morphology import get_window


def fit_smoothing(frame: Tensor, filters: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Select filters greedily, for each colour channel, by their PSNR against the channel's 3x3 mean.

    Features are linear in a pixel's patch, so the patch covariance suffices and no feature map is computed.

    Args:
        frame: (B,C,H,W) in grey levels.
        filters: the candidates, (N,C,3,3).
        k: the number of filters for each channel.

    Returns:
        The selected indices (B,C,k), and their combination as a kernel (B,C,C,3,3) and a bias (B,C).
    """
    batch, channels = frame.shape[0], frame.shape[1]
    mean, covariance = compute_patch_moments(frame)
    target = (torch.eye(channels, device=frame.device)[:, :, None].repeat(1, 1, 9).flatten(1) / 9).double()
    candidates = filters.flatten(1).double().expand(batch, channels, -1, -1)
    kernel = torch.zeros_like(candidates[:, :, :1])
    indices: list[Tensor] = []
    for _ in range(k):
        weighted_candidates = candidates @ covariance[:, None]
        energy = (weighted_candidates * candidates).sum(-1, keepdim=True) + 1e-9
        projection = (weighted_candidates * target[:, None]).sum(-1, keepdim=True)
        index = (projection.square() / energy).argmax(2, keepdim=True)
        basis = (candidates / energy.sqrt()).gather(2, index.expand_as(kernel))
        kernel = kernel + basis * (projection / energy.sqrt()).gather(2, index)
        # Gram-Schmidt orthogonalisation, so that later selections leave this coefficient optimal.
        candidates = candidates - (weighted_candidates * basis).sum(-1, keepdim=True) * basis
        indices.append(index[:, :, 0])
    bias = ((target - kernel[:, :, 0]) * mean[:, None]).sum(-1)
    return torch.cat(indices, 2), kernel.float().view(batch, channels, channels, 3, 3), bias.float()


def compute_patch_moments(frame: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean (B,9C) and regularised covariance (B,9C,9C) of 3x3 patches, sampled on a 128x128 grid."""
    grid = torch.arange(128, device=frame.device)
    rows, columns = grid * frame.shape[2] // 128, grid * frame.shape[3] // 128
    samples = [shifted.index_select(2, rows).index_select(3, columns) for shifted in get_window(frame, 3)]
    # float64, because the features of a smooth scene are nearly collinear.
    patches = torch.stack(samples, 2).flatten(3).flatten(1, 2).double()
    mean = patches.mean(2)
    centred = patches - mean[:, :, None]
    covariance = centred @ centred.transpose(1, 2) / (128 * 128)
    return mean, covariance + create_prior_covariance(frame.shape[1], frame.device)


def create_prior_covariance(channels: int, device: torch.device) -> Tensor:
    """Return the patch covariance of objects with independent channels and a deviation of ten grey levels.

    Without this prior, a black or colourless first frame would give a kernel that ignores later objects.
    """
    index = torch.arange(9 * channels, device=device)
    channel, row, column = index // 9, index % 9 // 3, index % 3
    distance = (row[:, None] - row).abs() + (column[:, None] - column).abs()
    return (100 * 0.9 ** distance.float() * (channel[:, None] == channel).float()).double()
