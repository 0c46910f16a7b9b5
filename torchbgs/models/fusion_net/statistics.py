"""FusionNet's running statistics for each cell, and the network's features. Inference and training share them.

`cells` is a frame as YCbCr cell means, (B,3,h,w), on the scale from 0 to 255.
"""

import torch
from torch import Tensor

from torchbgs.functional.frames import to_grey
from torchbgs.functional.logarithm import log_positive
from torchbgs.functional.morphology import box_sum, dilate, erode
from torchbgs.functional.padding import extend
from torchbgs.functional.reductions import concatenate_channels
from torchbgs.models.base import State

FEATURE_COUNT = 28


def rgb_to_ycbcr(image: Tensor) -> Tensor:
    """Convert RGB or grey (B,C,h,w). Chroma is centred on 0."""
    luma = to_grey(image)
    if image.shape[1] == 1:
        return concatenate_channels([luma, 0 * luma, 0 * luma])
    return concatenate_channels([luma, 0.564 * (image[:, 2:] - luma), 0.713 * (image[:, :1] - luma)])


def ycbcr_to_rgb(image: Tensor) -> Tensor:
    luma = image[:, :1]
    red, blue = luma + image[:, 2:] / 0.713, luma + image[:, 1:2] / 0.564
    return concatenate_channels([red, (luma - 0.299 * red - 0.114 * blue) / 0.587, blue])


def create_statistics(cells: Tensor) -> State:
    """Return the statistics after a first frame."""
    luma = cells[:, :1]
    zeros, ones = torch.zeros_like(luma), torch.ones_like(luma)
    return {
        "background": cells,
        # The mean absolute residual of luma and of chroma.
        "noise": concatenate_channels([2 * ones, ones]),
        # Decaying maxima of the negative and of the positive luma residual.
        "envelope": concatenate_channels([zeros, zeros]),
        # A running median of luma that ignores the mask.
        "median": luma,
        # The mean absolute frame difference over about 10 and 200 frames.
        "fast_motion": ones,
        "slow_motion": ones,
        # Frames for which the cell has differed from the background without moving.
        "static_count": zeros,
        # Frames that confirmed the background.
        "match_count": zeros,
        "frame_count": ones,
        "previous_luma": luma,
        "previous_probability": zeros,
    }


def create_clean_match_count(plane: Tensor) -> Tensor:
    """Return the `match_count` that marks a first frame as a clean background, in training and in use."""
    return torch.full_like(plane, 30)


def is_blank(cells: Tensor) -> Tensor:
    """Return whether each image is uniform to within one level, as (B,1,1,1)."""
    spread = cells.amax([2, 3], keepdim=True) - cells.amin([2, 3], keepdim=True)
    return spread.amax(1, keepdim=True) < 1


def replace_blank_background(cells: Tensor, state: State, rate: Tensor) -> State:
    """Return `state`, with `cells` as the background if that is blank and most cells differ from it.

    A camera that starts with blank frames would otherwise leave parts of its first picture in the mask.
    """
    background = state["background"]
    differs = (cells - background).abs().amax(1, keepdim=True) > 1
    is_mostly_changed = differs.to(cells.dtype).mean([2, 3], keepdim=True) > 0.5
    is_replaced = is_blank(background) & is_mostly_changed & (rate > 0)
    replaced = state.copy()
    replaced["background"] = torch.where(is_replaced, cells, background)
    for name in ["median", "previous_luma"]:
        replaced[name] = torch.where(is_replaced, cells[:, :1], state[name])
    return replaced


def fit_line(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted least-squares line through (x, y) over each frame and channel, evaluated at `x`."""
    weight = weight / (weight.sum([2, 3], keepdim=True) + 1)
    x = x - (weight * x).sum([2, 3], keepdim=True)
    weighted_x = weight * x
    slope = (weighted_x * y).sum([2, 3], keepdim=True) / ((weighted_x * x).sum([2, 3], keepdim=True) + 4)
    return (weight * y).sum([2, 3], keepdim=True) + slope * x


def compute_gradients(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the horizontal and vertical forward differences."""
    return extend(image, -1, 0, 1)[..., 1:] - image, extend(image, -2, 0, 1)[..., 1:, :] - image


def compute_features(cells: Tensor, state: State) -> Tensor:
    """Return the network's input, (B,FEATURE_COUNT,h,w)."""
    background = state["background"]
    luma, background_luma = cells[:, :1], background[:, :1]
    chroma, background_chroma = cells[:, 1:], background[:, 1:]
    residual, chroma_residual = luma - background_luma, chroma - background_chroma
    noise, chroma_noise = state["noise"][:, :1] + 0.15, state["noise"][:, 1:] + 0.15
    exposure = fit_line(background_luma, residual, torch.ones_like(luma))
    for _ in range(2):  # iteratively reweighted, so that objects do not bias the fit
        exposure = fit_line(background_luma, residual, 1 / (1 + ((residual - exposure) / 6).square()))
    spatial_excess = luma - luma.clamp(erode(background_luma, 3), dilate(background_luma, 3))
    temporal_excess = residual - residual.clamp(-state["envelope"][:, :1], state["envelope"][:, 1:])
    gain = ((luma + 8) / (background_luma + 8)).clamp(0.2, 5.0)
    dx, dy = compute_gradients(luma)
    background_dx, background_dy = compute_gradients(background_luma)
    # The offsets keep the square root's gradient finite on flat regions.
    edge = (box_sum(dx.square() + dy.square(), 3) + 1e-6).sqrt()
    background_edge = (box_sum(background_dx.square() + background_dy.square(), 3) + 1e-6).sqrt()
    correlation = box_sum(dx * background_dx + dy * background_dy, 3)

    signed = [
        residual / noise,
        chroma_residual / chroma_noise,
        residual / 6,
        chroma_residual / 3,
        (residual - exposure) / noise,
        spatial_excess / noise,
        temporal_excess / noise,
        (luma - state["median"]) / noise,
        (chroma - gain * background_chroma) / 3,  # near zero in a shadow
    ]
    unsigned = [
        (luma - state["previous_luma"]).abs() / (state["slow_motion"] + 0.15),
        edge / 8,
        background_edge / 8,
        noise,
        state["fast_motion"],
        state["slow_motion"],
        state["static_count"] / 4,
        state["match_count"] / 4,
        (chroma[:, :1].abs() + chroma[:, 1:].abs()) / 4,
        (background_chroma[:, :1].abs() + background_chroma[:, 1:].abs()) / 4,
    ]
    bounded = [
        3 * log_positive(gain),
        luma / 80 - 1.5,
        background_luma / 80 - 1.5,
        log_positive(state["frame_count"]) / 2 - 2,
        2 * correlation / (edge * background_edge + 18) - 1,
        state["previous_probability"],
    ]
    values = concatenate_channels(signed)
    compressed = [
        values.sign() * log_positive(values.abs() + 1),
        log_positive(concatenate_channels(unsigned) + 1) - 1,
    ]
    return concatenate_channels(compressed + bounded)


def update_background(cells: Tensor, state: State, visible: Tensor, update_rate: Tensor) -> Tensor:
    """Return the next background. Occluded cells follow the gain and offset by which the `visible` ones change."""
    step = update_rate * (cells - state["background"])
    return (
        state["background"]
        + visible * step
        + (1 - visible) * fit_line(state["background"], step.detach(), visible)
    )


def compute_visibility(mask_logit: Tensor) -> Tensor:
    """Return 1 on cells that are not foreground and do not touch it, and 0 elsewhere."""
    return (dilate(mask_logit, 3) <= 0).to(mask_logit.dtype)


def compute_update_rate(rate_logit: Tensor) -> Tensor:
    return 0.002 + 0.7 * rate_logit.sigmoid()


def update_statistics(
    cells: Tensor, state: State, mask_logit: Tensor, rate_logit: Tensor, rate: Tensor
) -> State:
    """Return the next statistics. `rate` multiplies the background's update rate; where it is 0, none is learned."""
    luma, residual, visible = cells[:, :1], cells - state["background"], compute_visibility(mask_logit)
    magnitude = residual.abs()
    luma_error = magnitude[:, :1]
    error = concatenate_channels([luma_error, (magnitude[:, 1:2] + magnitude[:, 2:]) / 2])
    frame_count, noise, envelope = state["frame_count"], state["noise"], state["envelope"]
    noise = noise.lerp(error.minimum(4 * noise + 1), visible * (1 / (frame_count + 1)).clamp(min=0.015))
    extremes = concatenate_channels([-residual[:, :1], residual[:, :1]]).minimum(1.5 * envelope + 3)
    median_step = (8 / frame_count).clamp(min=0.3)
    motion, slow_motion = (luma - state["previous_luma"]).abs(), state["slow_motion"]
    differs = luma_error > 3 * noise[:, :1] + 1
    static_count, match_count = state["static_count"], state["match_count"]
    static_count = torch.where(differs & (motion < 0.25 * luma_error), static_count + 1, 0.5 * static_count)
    match_count = torch.where(differs, match_count * (1 - visible * rate_logit.sigmoid()), match_count + 1)
    learned = {
        "background": update_background(
            cells, state, visible, (rate * compute_update_rate(rate_logit)).clamp(max=1)
        ),
        "noise": noise,
        "envelope": envelope.lerp(extremes.maximum(0.99 * envelope), visible),
        "median": state["median"] + (luma - state["median"]).clamp(-median_step, median_step),
        "fast_motion": state["fast_motion"].lerp(motion, (1 / frame_count).clamp(min=0.1)),
        "slow_motion": slow_motion.lerp(
            motion.minimum(4 * slow_motion + 2), (1 / frame_count).clamp(min=0.005)
        ),
        "static_count": static_count.clamp(max=200),
        "match_count": match_count.clamp(max=200),
        "frame_count": (frame_count + 1).clamp(max=200),
    }
    is_learning = rate.sign()
    changes = {name: state[name].lerp(new, is_learning) for name, new in learned.items()}
    changes["previous_luma"], changes["previous_probability"] = luma.clone(), mask_logit.sigmoid()
    return changes
