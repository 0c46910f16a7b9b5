"""BandFusion: colour and texture bands, each normalised by its own variance, and pooled along edges."""

import torch
from torch import Tensor

from torchbgs.functional.barrier import stored
from torchbgs.functional.morphology import blur_valid, dilate_valid
from torchbgs.functional.padding import crop_border, pad_replicate
from torchbgs.functional.reductions import concatenate_channels
from torchbgs.functional.scalars import is_enabled
from torchbgs.models.band_fusion.bands import (
    Comparison,
    compare_images,
    compute_cell_colours,
    compute_texture,
)
from torchbgs.models.band_fusion.cells import (
    compute_cell_means,
    join_cells,
    split_cells,
    upsample_along_edges,
)
from torchbgs.models.band_fusion.evidence import Evidence
from torchbgs.models.band_fusion.ghosts import score_ghosts
from torchbgs.models.band_fusion.illumination import (
    apply_gain,
    compute_cell_gain,
    detect_light_switch,
    estimate_exposure_change,
    find_unlit_cells,
)
from torchbgs.models.band_fusion.pooling import average_frame
from torchbgs.models.base import BackgroundModel, State, get_frame_shape
from torchbgs.utils.settings import Setting


class BandFusion(BackgroundModel):
    """A rule-based model with one background image, and rules for illumination, shadows, shake and ghosts.

    Args:
        threshold: the fused evidence from which a cell is foreground. Noise alone gives about 0.8.
        history: the learning rate converges to `1 / history`.
        absorb_after: the number of frames for which a stopped object stays foreground.
        ghost_after: the number of static frames after which the ghost of a departed object is cleared.
        shadows: exclude shadows that preserve the background's texture from the mask.

    Raises:
        ValueError: if a setting is out of range.
    """

    exposure: Tensor
    by_rows = True

    SETTINGS = {
        "threshold": Setting(float, 1e-6),
        "history": Setting(int, 1, 2**53),
        "absorb_after": Setting(int, 1, 2**53),
        "ghost_after": Setting(int, 1, 2**53),
        "shadows": Setting(bool, neutral=False),
    }

    def __init__(
        self,
        threshold: float = 1.7,
        history: int = 200,
        absorb_after: int = 1500,
        ghost_after: int = 40,
        shadows: bool = True,
    ) -> None:
        super().__init__()
        self.evidence = Evidence()
        self.register_buffer("exposure", torch.tensor(1.0))
        self.threshold = threshold
        self.history = history
        self.absorb_after = absorb_after
        self.ghost_after = ghost_after
        self.shadows = shadows

    def tunable(self) -> list[str]:
        return list(self.state_dict())

    def initial_state(self, frame: Tensor) -> State:
        corners = split_cells(frame, (frame.shape[2] + 1) // 2, (frame.shape[3] + 1) // 2)
        comparison = compare_images(corners, corners)
        luma = crop_border(comparison.observed, 8).contiguous()
        state = {name: torch.zeros_like(luma) for name in ["mask", "covered", "still", "blinks"]}
        state["variance"] = estimate_initial_variance(comparison)
        state.update({"background": corners, "luma": luma, "samples": torch.ones_like(luma)})
        return state

    def settle(self, state: State) -> State:
        return {
            "age": torch.full_like(state["age"], 10_000),
            # With fewer samples a missed object is absorbed at once, and with more, ripples are learned slowly.
            "samples": torch.full_like(state["samples"], min(self.history, 30)),
            "variance": estimate_noise_variance(state["background"], state["variance"].shape[1]),
        }

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        rows, columns = state["mask"].shape[2], state["mask"].shape[3]
        corners = split_cells(frame, rows, columns)
        if rate.numel() > 1:
            rate = split_cells(rate, rows, columns).amin(1)
        observed, expected = compute_cell_means(corners), compute_cell_means(state["background"])
        luma_variance, is_background = state["variance"][:, :1], 1 - state["mask"]
        is_unlit = find_unlit_cells(observed, expected, state["background"][:, 0, :1])
        is_lit_background = is_background * (1 - is_unlit)
        exposure_change = estimate_exposure_change(observed, expected, luma_variance, is_lit_background)
        gain = stored(1 + self.exposure * exposure_change)
        cell_gain = compute_cell_gain(gain, observed, expected, luma_variance, is_background)
        background = apply_gain(state["background"], cell_gain[:, None], corners)
        is_light_switch = detect_light_switch(observed, expected, luma_variance, is_unlit)
        is_stale = is_light_switch * (1 - self.find_established_objects(state)) * rate.sign()

        comparison = compare_images(corners, background)
        cell_scores, softness = self.evidence(
            comparison, state["variance"], state["mask"], self.threshold, is_enabled(self.shadows)
        )
        cell_scores = pad_replicate(torch.where(is_stale > 0, -1.0, cell_scores), 4)
        # A closing, which leaves a margin of 2.
        cell_scores = -dilate_valid(-dilate_valid(cell_scores, [1]), [1])
        guide = crop_border(comparison.colours[:, 1, :1], 7)
        pixel_scores = upsample_along_edges(crop_border(cell_scores, 1), guide, comparison.pixels, softness)
        score = join_cells(4 * pixel_scores, frame.shape[2], frame.shape[3])

        mask = torch.where(cell_scores > 0, 1.0, 0.0)
        changes, background_rate = self.update_statistics(comparison, mask, is_stale, state, rate)
        updated_background = background + background_rate[:, None] * (corners - background)
        changes["background"] = torch.where(rate[:, None] > 0, updated_background, state["background"])
        return score, changes

    def update_statistics(
        self, comparison: Comparison, mask: Tensor, is_stale: Tensor, state: State, rate: Tensor
    ) -> tuple[State, Tensor]:
        """Return the changes to every state entry except the background, and the background's learning rate.

        `mask` has a margin of 2. A cell restarts if `is_stale`, in a ghost, or after `absorb_after` frames.
        """
        is_covered = stored(dilate_valid(crop_border(mask, 1), [1]))
        luma, variance = crop_border(comparison.observed, 8), state["variance"]
        motion, squares = stored((luma - state["luma"]).square()), comparison.bands.square()
        is_static = motion < 9 * variance[:, :1] + squares[:, :1] / 16 + 4
        static_frames = is_covered * torch.where(is_static, state["still"] + rate, state["still"] / 2)
        covered_frames = torch.where(
            is_covered > 0, state["covered"] + rate, (state["covered"] - 4 * rate).clamp(min=0)
        )
        ghost_score = score_ghosts(crop_border(comparison.colours, 6), mask)
        is_ghost = torch.where(static_frames > self.ghost_after, ghost_score, 0.0) > 1e-3
        is_expired = is_ghost | (covered_frames > self.absorb_after)
        is_restarted = stored(torch.where((rate > 0) & is_expired, 1.0, is_stale))

        # Under the mask only the variance learns: slowly, and only from motion, so that static objects persist.
        samples = (state["samples"] + rate * (1 - 0.8 * is_covered)).clamp(max=self.history)
        alpha = (rate / samples).clamp(max=1)
        squares = torch.minimum(squares, 7 * variance + 0.6)  # limits the effect of a missed object
        # Where the mask blinks on large frame differences, as on foliage in wind, the variance learns faster.
        mask_changes = torch.where(motion > 100, (crop_border(mask, 2) - state["mask"]).abs(), 0.0)
        blinks = state["blinks"] + (0.03 * rate).clamp(max=1) * (mask_changes - state["blinks"])
        rate_multiplier = 0.2 + 5 * (25 * blinks - 1).clamp(0, 1)
        variance_rate = stored(torch.where(is_covered > 0, (rate_multiplier * alpha).clamp(max=1), alpha))
        masked_increment = (torch.minimum(squares, motion) - variance).clamp(min=0)
        increment = torch.where(is_covered > 0, masked_increment, squares - variance)
        variance = variance + variance_rate * increment
        changes = {
            "variance": torch.maximum(variance, is_restarted * estimate_initial_variance(comparison)),
            "mask": crop_border(mask, 2).clone(),
            "luma": luma.clone(),
            "blinks": blinks,
            "still": static_frames * (1 - is_restarted),
            "covered": covered_frames * (1 - is_restarted),
            "samples": torch.where(is_restarted > 0, 1.0, samples),
        }
        return changes, stored(torch.maximum(is_restarted, alpha * (1 - is_covered)))

    def find_established_objects(self, state: State) -> Tensor:
        """Return 1 on the objects that must survive an illumination change."""
        coverage = average_frame(state["mask"])
        is_established = torch.where(coverage < 0.15, 1.0, torch.where(state["covered"] > 8, 1.0, 0.0))
        return torch.where(coverage < 0.9, state["mask"] * is_established, 0.0)

    def background(self, state: State) -> Tensor:
        shape = get_frame_shape(state)
        return join_cells(state["background"], shape[2], shape[3])


def estimate_initial_variance(comparison: Comparison) -> Tensor:
    """Return a prior variance from local texture, which may be noise, foliage or water."""
    textures = compute_texture(crop_border(comparison.colours[:, 0], 6))
    pooled = blur_valid(concatenate_channels([textures[:, :1], textures[:, 1:2] + textures[:, 2:]]), [1])
    return expand_variance(0.7 * pooled, comparison.bands.shape[1])


def estimate_noise_variance(corners: Tensor, band_count: int) -> Tensor:
    """Return the variance of one image's noise, from its diagonal Haar detail, which has little scene content."""
    top_left, top_right, bottom_left, bottom_right = corners.unbind(1)
    diagonal_detail = 0.25 * (top_left - top_right - bottom_left + bottom_right)
    luma, red, blue = compute_cell_colours(diagonal_detail[:, None])
    squares = concatenate_channels([luma.square(), 0.5 * (red.square() + blue.square())])
    # Doubled, because the residual holds the noise of both this image and the frame.
    return expand_variance(2 * blur_valid(pad_replicate(squares, 4), [1, 3]), band_count)


def expand_variance(estimate: Tensor, band_count: int) -> Tensor:
    """Return each band's variance from a luma and a chroma `estimate`, plus 4 for purely temporal noise."""
    estimate = 4 + estimate
    band = torch.arange(band_count, device=estimate.device).view(-1, 1, 1)
    return torch.where((band == 1) | (band == 2), estimate[:, 1:], estimate[:, :1])
