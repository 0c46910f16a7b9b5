"""The closed loop: a network advances the statistics of training streams, and each frame gives an example."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from torchbgs.functional.morphology import box_sum
from torchbgs.models.base import State
from torchbgs.models.fusion_net import statistics


class Targets(NamedTuple):
    """What the losses need beside the network's output. Each is (B,1,h,w) unless stated.

    Attributes:
        label, weight: foreground coverage, and its weight in the loss.
        residual, background_error: the frame and the true background minus the estimated one, (B,3,h,w).
            Their unit is the tolerated error, which grows with the noise.
        visible: 1 where the background is updated.
    """

    label: Tensor
    weight: Tensor
    residual: Tensor
    background_error: Tensor
    visible: Tensor


def sample_patches(image: Tensor, grid: tuple[int, int], threshold: float) -> Tensor:
    """Return a (B,1,h,w) mask of where a smooth normal field with `grid` control points exceeds `threshold`."""
    noise = torch.randn(len(image), 1, *grid, device=image.device)
    return (20 * (nn.functional.interpolate(noise, image.shape[2:], mode="bicubic") - threshold)).clamp(0, 1)


def corrupt_background(background: Tensor, is_corrupted: Tensor) -> Tensor:
    """Replace random patches by displaced ones, as an earlier error would, so that the network learns to recover."""
    is_small = torch.rand_like(is_corrupted, dtype=torch.float32) < 0.5
    small, large = sample_patches(background, (14, 18), 1.9), sample_patches(background, (5, 6), 1.1)
    return background.lerp(background.roll((23, 37), (2, 3)), is_corrupted * small.where(is_small, large))


def find_absorbed_objects(label: Tensor, residual: Tensor, background_error: Tensor) -> Tensor:
    """Return the object cells where the estimated background is nearer to the frame than to the true one.

    Their labels must carry no weight. Only appearance could predict them, so the network would learn to detect
    scenery that resembles an object, such as a tree, and its feedback would make that permanent.
    """
    change, error = (box_sum(each.abs().sum(1, keepdim=True), 5) for each in (residual, background_error))
    return (label > 0) & (change < 0.3 * error)


def advance_streams(
    network: nn.Module, state: State, frames: Tensor, is_first: Tensor, starts_clean: Tensor
) -> tuple[Tensor, Targets, State]:
    """Process one frame of each stream.

    Args:
        network: decides the masks and update rates.
        state: the streams' statistics.
        frames: uint8 (B,h,w,8), from `generate_frames`.
        is_first, starts_clean: its flags, bool (B,1,1,1).

    Returns:
        The features, the targets and the next state.
    """
    image, plate, label, weight = frames.permute(0, 3, 1, 2).contiguous().float().split([3, 3, 1, 1], 1)
    cells, label = statistics.rgb_to_ycbcr(image), label / 255
    residual, error = cells - state["background"], statistics.rgb_to_ycbcr(plate) - state["background"]
    weight = weight / 255 * ~(is_first | find_absorbed_objects(label, residual, error))
    features = statistics.compute_features(cells, state).contiguous(memory_format=torch.channels_last)
    mask_logit, rate_logit = network(features)

    tolerance, visible = 2 + 2 * state["noise"][:, :1], statistics.compute_visibility(mask_logit) * ~is_first
    targets = Targets(label, weight, residual / tolerance, error / tolerance, visible)

    updated = statistics.update_statistics(
        cells, state, mask_logit, rate_logit, torch.ones_like(is_first).float()
    )
    first = statistics.create_statistics(cells)
    first["match_count"] = statistics.create_clean_match_count(first["match_count"]) * starts_clean
    return features, targets, {name: first[name].where(is_first, updated[name]) for name in first}
