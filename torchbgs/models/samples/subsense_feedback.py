"""SuBSENSE's feedback loop: statistics of each pixel and of the frame, and the parameters that they control.

In the paper's notation, the state's `factor` is R, `period` T, `agitation` v and `distance_*` D_min. Flags are 0 or 1.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from torchbgs.functional.padding import pad_replicate
from torchbgs.models.base import State


def get_relative_area(frame: Tensor) -> Tensor:
    """Return the frame's area in units of 320x240, on which some constants depend."""
    pixel_count = frame.shape[2] * frame.shape[3]
    return torch.full([1, 1, 1, 1], pixel_count, dtype=torch.float32, device=frame.device) / 76_800


def create_state(frame: Tensor) -> State:
    """Return the feedback loop's state entries for a first `frame`."""
    plane = torch.zeros_like(frame[:, :1])
    scalar = plane[:, :, :1, :1]
    mean_keys = [
        "change",
        "distance_long",
        "distance_short",
        "raw_long",
        "raw_short",
        "final_long",
        "final_short",
    ]
    state = {
        name: plane for name in mean_keys + ["raw", "final", "flipped", "covered", "blinking", "unstable"]
    }
    state.update({name: scalar for name in ["cooldown", "quiet_frames", "textured"]})
    state["tolerance_shift"] = scalar.int()
    state["least_period"], state["most_period"] = compute_period_limits(frame, scalar)
    state["period"] = plane + state["least_period"]
    state["factor"] = plane + 1
    state["agitation"] = plane + 10
    state["scene_long"], state["scene_short"] = downsample_frame(frame), downsample_frame(frame)
    return state


def update_mean(mean: Tensor, value: Tensor, rate: Tensor) -> Tensor:
    """Update a running mean. The lower bound keeps a mean of zeros from becoming a slow denormal."""
    return (mean + rate * (value - mean)).clamp(min=1e-12)


def update_statistics(
    state: State,
    raw_mask: Tensor,
    final_mask: Tensor,
    dilated_mask: Tensor,
    distance: Tensor,
    change: Tensor,
    long_rate: Tensor,
    short_rate: Tensor,
) -> State:
    """Update each pixel's flags and means from its labels and its distances to the bank and the last frame."""
    filtered_fraction = torch.maximum(
        state["raw_long"] - state["final_long"], state["raw_short"] - state["final_short"]
    )
    flipped = (raw_mask - state["raw"]).abs()
    pixel_changes = {
        "raw": raw_mask,
        "final": final_mask,
        "flipped": flipped,
        "covered": dilated_mask,
        "blinking": torch.maximum(flipped, state["flipped"]) * (1 - dilated_mask) * (1 - state["covered"]),
        "unstable": torch.where((state["factor"] > 3) | (filtered_fraction > 0.1), 1.0, 0.0),
        "change": update_mean(state["change"], change, short_rate),
    }
    for name, value in [("distance", distance), ("raw", raw_mask), ("final", final_mask)]:
        pixel_changes[f"{name}_long"] = update_mean(state[f"{name}_long"], value, long_rate)
        pixel_changes[f"{name}_short"] = update_mean(state[f"{name}_short"], value, short_rate)
    return pixel_changes


def update_controls(state: State, pixel_changes: State, scene_changes: State) -> State:
    """Lengthen the period of foreground, and raise the thresholds of blinking pixels far from their samples."""
    min_distance = torch.minimum(pixel_changes["distance_long"], pixel_changes["distance_short"])
    max_distance = torch.maximum(pixel_changes["distance_long"], pixel_changes["distance_short"])
    was_foreground, variation = state["final"] > 0, state["agitation"]

    increases_period = was_foreground | ((pixel_changes["raw"] > 0) & (min_distance < 0.1))
    period = (
        state["period"] + torch.where(increases_period, 0.5 / variation, -0.25 * variation) / max_distance
    )
    period = period.clamp(state["least_period"], state["most_period"])

    decrement = torch.where(was_foreground, 0.025, torch.where(pixel_changes["unstable"] > 0, 0.05, 0.1))
    increases_variation = (max_distance > 0.1) & (state["blinking"] > 0)
    variation = (variation + torch.where(increases_variation, 1.0, -decrement)).clamp(min=0.1)

    factor = state["factor"]
    increases_factor = factor < (1 + 2 * min_distance).square()
    factor = factor + torch.where(increases_factor, 0.01 * (variation - 0.1), -0.01 / variation)
    was_reset = scene_changes["cooldown"] > state["cooldown"]
    return {
        "period": torch.where(was_reset, 1.0, period),
        "agitation": variation,
        "factor": factor.clamp(min=1),
    }


def downsample_frame(frame: Tensor) -> Tensor:
    """Return the means of 8x8 cells. `ceil_mode` would need another compile for sizes that 8 does not divide."""
    return avg_pool2d(pad_replicate(frame, 0, 7), 8)


def compute_period_limits(frame: Tensor, scene_change: Tensor) -> tuple[Tensor, Tensor]:
    """Return the bounds on the update period, which decrease with `scene_change`, in grey levels."""
    is_small, is_changing = get_relative_area(frame) < 1, scene_change >= 7
    reduced_period = (8 - (scene_change / 2).floor()).clamp(min=0).exp2()
    min_period = torch.where(is_changing, 1.0, torch.where(is_small, 4.0, 2.0))
    return min_period, torch.where(is_changing, reduced_period, torch.where(is_small, 512.0, 256.0))


def detect_scene_change(state: State, frame: Tensor, long_rate: Tensor, short_rate: Tensor) -> State:
    """Start a reset if the whole scene changes. Detection is disabled for frames under 320x240."""
    thumbnail = downsample_frame(frame)
    scene_changes = {
        "scene_long": update_mean(state["scene_long"], thumbnail, long_rate),
        "scene_short": update_mean(state["scene_short"], thumbnail, short_rate),
    }
    differences = (
        (scene_changes["scene_short"] - scene_changes["scene_long"]).abs().int().amax(1, keepdim=True)
    )
    differences = differences >> 1 if frame.shape[1] == 1 else differences
    mean_difference = differences.sum([2, 3], keepdim=True) / (differences.shape[2] * differences.shape[3])
    scene_change = torch.where(get_relative_area(frame) < 1, 0.0, mean_difference)

    # After 1,000 frames without a reset, resets are disabled until `scene_change` reaches 30.
    frames_since_reset, is_reset_enabled = state["quiet_frames"], state["quiet_frames"] <= 1000
    starts_reset = is_reset_enabled & (scene_change >= 15) & (state["cooldown"] == 0)
    scene_changes["quiet_frames"] = torch.where(
        starts_reset | (~is_reset_enabled & (scene_change >= 30)),
        0.0,
        (frames_since_reset + 1).clamp(max=1001),
    )
    scene_changes["cooldown"] = torch.where(starts_reset, 24.0, (state["cooldown"] - 1).clamp(min=0))
    scene_changes["least_period"], scene_changes["most_period"] = compute_period_limits(frame, scene_change)
    return scene_changes
