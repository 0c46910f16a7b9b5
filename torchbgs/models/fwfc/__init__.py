"""Fusion in the wavelet domain for foreground in camouflage, by Li, Florencio, Li, Zhao and Cook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from torchbgs.features.swt import HaarSWT
from torchbgs.functional.band_statistics import (
    compute_band_deviations,
    compute_band_noise,
    compute_normal_density,
    estimate_noise,
    noise_weights,
    translation_weights,
)
from torchbgs.functional.barrier import stored
from torchbgs.functional.cells import upsample_cells
from torchbgs.functional.frames import to_grey, to_levels
from torchbgs.functional.logarithm import log_positive
from torchbgs.functional.morphology import dilate, erode
from torchbgs.functional.reductions import concatenate_channels, max_planes, sum_planes
from torchbgs.functional.scalars import is_neutral
from torchbgs.models.base import BackgroundModel, State, update_running_background
from torchbgs.models.fwfc.context import ContextFusion
from torchbgs.models.mixtures.mixture import Mixture, Modes, compute_learning_rate
from torchbgs.utils.settings import STRUCTURAL_FLAG, Delegate, Setting

# From `python -m experiments.fwfc_fit`, at this correlation and number of levels.
WEIGHTS_PATH = Path(__file__).with_name("weights.safetensors")
DEFAULT_CORRELATION = 0.6
FITTED_LEVELS = 5


class FWFC(BackgroundModel):
    """A Gaussian mixture on every Haar band, with the bands' likelihoods fused. For low contrast.

    The score is a log-likelihood ratio of foreground to background.

    Args:
        levels: the number of wavelet levels.
        stride: model every 1st, 2nd or 4th row and column.
        colour: model R, G and B, not grey.
        history, modes, var_max: as for `GMM`. Variances are in each band's own unit.
        widening: this times its squared mean is added to the variance of a mode in a detail band.
        correlation: between adjacent pixels; lower values give coarse levels less weight. A number selects the
            paper's spatial model: these weights, a fixed threshold and morphology. None selects fitted weights
            and `ContextFusion`; those need `log_fusion` and `noise_units`, without which None means 0.6.
        threshold: an offset on the log-likelihood ratio.
        masked_rate: the multiplier on the learning rate under persistent foreground.
        log_fusion: average the bands' log-likelihood ratios. False adds densities, as published.
        noise_units: scale each band's variances to its noise. False scales them to its deviation, and
            weights it by its noise, as published.
        noise: the frames' noise in levels, instead of the estimate from the first frame.
        deviations: the same for the bands' deviations: LL, LH, HL and HH of each level in turn.

    Raises:
        ValueError: if a setting is out of range.
    """

    translation: Tensor
    gains: Tensor
    offsets: Tensor
    correlation: float | None
    noise: float | None
    deviations: list[float] | None

    SETTINGS = {
        "levels": Delegate("swt"),
        "stride": Setting(int, choices=(1, 2, 4), structural=True),
        "colour": STRUCTURAL_FLAG,
        "history": Setting(int, 1, 2**53),
        "modes": Delegate("details", "brightness"),
        "var_max": Delegate("details", "brightness"),
        "widening": Delegate("details"),
        "correlation": Setting(float, 0.01, 1, optional=True, read_only=True),
        "threshold": Setting(float, -100, 100, read_only=True),
        "masked_rate": Setting(float, 0, 1, neutral=1),
        "log_fusion": STRUCTURAL_FLAG,
        "noise_units": STRUCTURAL_FLAG,
        "noise": Setting(float, 0, 255, optional=True, read_only=True),
        "deviations": Setting(list, optional=True, structural=True),
    }

    def __init__(
        self,
        levels: int = 5,
        stride: int = 2,
        colour: bool = False,
        history: int = 500,
        modes: int = 3,
        var_max: float = 7500.0,
        widening: float = 0.005,
        correlation: float | None = None,
        threshold: float = 3.0,
        masked_rate: float = 0.05,
        log_fusion: bool = True,
        noise_units: bool = True,
        noise: float | None = None,
        deviations: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.swt = HaarSWT(levels)
        if deviations is not None and not (
            len(deviations) == 4 * levels and all(0 < d < 256 for d in deviations)
        ):
            raise ValueError(
                f"deviations must be {4 * levels} numbers between 0 and 256, four for each level, "
                f"got {list(deviations)}."
            )
        self.details = Mixture(modes, var_max=var_max, widening=widening)
        self.brightness = Mixture(modes, var_max=var_max)
        self.stride = stride
        self.colour = colour
        self.history = history
        self.correlation = correlation
        self.threshold = threshold
        self.masked_rate = masked_rate
        self.log_fusion = log_fusion
        self.noise_units = noise_units
        self.noise = noise
        self.deviations = None if deviations is None else [float(deviation) for deviation in deviations]
        self.register_buffer("translation", translation_weights(levels, correlation or DEFAULT_CORRELATION))
        self.register_buffer("gains", torch.ones(levels, 4))
        self.register_buffer("offsets", torch.full([2], self.threshold))
        is_fitted = correlation is None and log_fusion and noise_units
        self.context = ContextFusion(2 if stride == 1 else 1) if is_fitted else None
        if is_fitted:
            weights = load_file(WEIGHTS_PATH)
            weights["gains"] = torch.cat([weights["gains"], torch.ones(levels, 4, device="cpu")])[:levels]
            self.load_state_dict(self.state_dict() | weights)

    @classmethod
    def paper(cls, **settings: Any) -> "FWFC":
        """Create the published method.

        Args:
            **settings: constructor arguments, which override the published ones.

        Returns:
            The model.

        Raises:
            ValueError: if a setting is out of range.
        """
        grid = {"levels": 6, "stride": 1}
        mixtures = {"var_max": 75.0, "noise_units": False, "masked_rate": 1.0}
        fusion = {"log_fusion": False, "correlation": 0.7, "threshold": 0.0}
        return cls(**{**grid, **mixtures, **fusion, **settings})

    def tunable(self) -> list[str]:
        return ["translation", "gains", "offsets"]

    def compute_bands(self, frame: Tensor) -> list[Tensor]:
        return self.swt.compute_bands(frame if self.colour else to_grey(frame), self.stride)

    def initial_state(self, frame: Tensor) -> State:
        bands = self.compute_bands(frame)
        state = self.measure(torch.stack(bands, 2).unflatten(2, [self.swt.levels, 4]))
        ll, details = normalize_bands(bands, state["unit"])
        state.update(self.brightness.pack_modes(self.brightness.initialize_modes([ll]), "ll."))
        state.update(self.details.pack_modes(self.details.initialize_modes([details]), "detail."))
        state["held"] = torch.zeros_like(bands[0][:, :1])
        state["background"] = frame
        return state

    def measure(self, bands: Tensor) -> State:
        """Return each band's `unit`, the `deviation` of the foreground in it, and its `noise_weight`."""
        noise, deviations = estimate_noise(bands[:, :, 0, 3]), compute_band_deviations(bands)
        # A black frame, as before a fade-in, has no usable statistics, so defaults replace them.
        is_black = bands[:, :, :1, :1].amax([-2, -1], keepdim=True) < 24
        default_deviations = torch.tensor([50.0, 8.0, 8.0, 4.0], device=bands.device).view(4, 1, 1)
        deviations = torch.where(is_black, default_deviations, deviations)
        fixed_noise, fixed_deviations = self.noise, self.deviations
        if fixed_noise is not None:
            noise = torch.full_like(noise, fixed_noise)
        if fixed_deviations is not None:
            configured = torch.tensor(fixed_deviations, device=bands.device)
            deviations = configured.view(-1, 4, 1, 1).expand_as(deviations)
        # Compression hides noise from HH1, and rounding to 8 bits leaves some in any case.
        noise = compute_band_noise(noise.clamp(min=1.0), self.swt.levels)
        deviations = torch.maximum(deviations, noise)
        if self.noise_units:
            # A mode's minimum deviation is the noise, or the flicker that is proportional to the scene's contrast.
            flicker = deviations * torch.tensor([0.06, 0.12, 0.12, 0.12], device=bands.device).view(4, 1, 1)
            unit = torch.maximum(noise, flicker) / self.details.var_min**0.5
            weights = torch.ones_like(unit)
        else:
            unit = deviations / deviations[:, :, :1, :1].clamp(min=4.0)
            weights = noise_weights(deviations, noise)
        # In a featureless scene the foreground must still have a larger deviation than a new mode.
        foreground_deviation = 2 * torch.maximum(deviations, unit * self.details.var_init**0.5)
        return {"unit": unit, "deviation": foreground_deviation, "noise_weight": weights}

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        ll, details = normalize_bands(self.compute_bands(frame), state["unit"])
        weights = self.translation[:, None, None, None] * self.gains[:, :, None, None] * state["noise_weight"]
        ll_ratio = self.fuse(self.ll_densities(ll, state), weights[:, :, :, :1])
        detail_ratio = self.fuse(self.detail_densities(details, state), weights[:, :, :, 1:])
        if self.context is None:
            ll_ratio, detail_ratio = ll_ratio.mean(1, keepdim=True), detail_ratio.mean(1, keepdim=True)
            fused = self.cleaned(torch.maximum(ll_ratio - self.offsets[0], detail_ratio - self.offsets[1]))
        else:
            # The weights are fitted to one channel, so each is decided separately.
            scores = [
                self.context(concatenate_channels([ll_plane, detail_plane]))
                for ll_plane, detail_plane in zip(ll_ratio.split(1, 1), detail_ratio.split(1, 1))
            ]
            fused = max_planes(scores) - self.offsets.mean()
        score = self.upsample_score(fused, frame)

        changes = self.update_mixtures(ll, details, state, rate[:, :, :: self.stride, :: self.stride])
        # Only scores above 2 count, or water and illumination drift would never be learned.
        changes["held"] = torch.where(fused > 2, (state["held"] + 1).clamp(max=5), 0.0)
        changes["background"] = update_running_background(state["background"], frame, score, rate)
        return score, changes

    def update_mixtures(self, ll: Tensor, details: Tensor, state: State, rate: Tensor) -> State:
        alpha = compute_learning_rate(state["age"], self.history, rate)
        if not is_neutral(self.masked_rate, 1.0):
            # Near pixels that have been foreground for five frames, after a warm-up of 20 frames.
            persistence = dilate(state["held"], 9)
            # Foreground over 80% of the frame is an illumination change, and is learned at the full rate.
            is_object = (state["age"] > 20) & (persistence.mean([2, 3], keepdim=True) < 0.8 * 5)
            alpha = torch.where((persistence >= 5) & is_object, self.masked_rate * alpha, alpha)
        alpha = alpha[:, :, None, None]
        # Stored for every band, because a broadcast would split the mixture's loop into several.
        _, modes = self.brightness(
            [ll], self.brightness.unpack_modes(state, 1, "ll."), stored(alpha.expand_as(ll))
        )
        changes = self.brightness.pack_modes(modes, "ll.")
        _, modes = self.details(
            [details], self.details.unpack_modes(state, 1, "detail."), stored(alpha.expand_as(details))
        )
        changes.update(self.details.pack_modes(modes, "detail."))
        return changes

    def ll_densities(self, ll: Tensor, state: State) -> list[Tensor]:
        """Return the foreground's and the background's density, per grey level. The foreground is uniform."""
        background = (
            self.density(ll, self.brightness.unpack_modes(state, 1, "ll.")) / state["unit"][:, :, :, :1]
        )
        return [torch.full_like(ll, 1 / 256), background]

    def detail_densities(self, details: Tensor, state: State) -> list[Tensor]:
        """Return both densities for the detail bands, where the foreground is normal around 0 (Eq. 6)."""
        unit, variance = state["unit"][:, :, :, 1:], state["deviation"][:, :, :, 1:].square()
        background = self.density(details, self.details.unpack_modes(state, 1, "detail.")) / unit
        return [compute_normal_density((details * unit).square() / variance, variance), background]

    def density(self, value: Tensor, modes: Modes) -> Tensor:
        """Return the density of `value` under the background modes (Eq. 5)."""
        terms: list[Tensor] = []
        remaining_weights = self.details.compute_remaining_weights([mode[0] for mode in modes])
        for mode, remaining, distance in zip(
            modes, remaining_weights, self.details.compute_distances([value], modes)
        ):
            terms.append(torch.where(remaining > 0, mode[0], 0.0) * compute_normal_density(distance, mode[1]))
        return sum_planes(terms)

    def fuse(self, densities: list[Tensor], weights: Tensor) -> Tensor:
        """Fuse levels (Eq. 12), then orientations (Eq. 4), into each channel's log-likelihood ratio (B,C,h,w)."""
        foreground, background = densities[0], densities[1]
        weights = weights / weights.sum(2, keepdim=True)
        if self.log_fusion:
            ratios = (weights * compute_log_ratio(foreground, background)).sum(2)
        else:
            ratios = ((weights * foreground).sum(2) / (weights * background).sum(2)).log()
        return ratios.sum(2)

    def cleaned(self, score: Tensor) -> Tensor:
        """Apply the paper's morphology to `score`. Greyscale morphology commutes with thresholding."""
        gap = 8 // self.stride + 1
        filled = torch.maximum(score, erode(dilate(score, gap), gap + 2))
        # A closing and an opening of 3x3, without the opening's dilation, which the paper's last erosion cancels.
        eroded = erode(dilate(filled, 3), 5)
        return eroded if self.stride == 1 else dilate(eroded, 3)

    def upsample_score(self, score: Tensor, frame: Tensor) -> Tensor:
        if self.stride == 1:
            return score
        return upsample_cells(score, self.stride, frame.shape[2], frame.shape[3])

    def evidence(self, frames: Tensor, state: State) -> Tensor:
        """Compute each band's log-likelihood ratio, before fusion.

        Args:
            frames: the next frame of each stream, (B,C,H,W).
            state: the state before those frames.

        Returns:
            The ratios (B,C,levels,4,h,w), subsampled by `stride`. C is 1 unless `colour` is set.

        Raises:
            TypeError, ValueError: if `frames` is invalid or does not match `state`.
        """
        self.check(frames, state, self.check_values)
        ll, details = normalize_bands(self.compute_bands(to_levels(frames)), state["unit"])
        densities = self.ll_densities(ll, state), self.detail_densities(details, state)
        return torch.cat([compute_log_ratio(*pair) for pair in densities], 3)

    def background(self, state: State) -> Tensor:
        return state["background"]


def normalize_bands(bands: list[Tensor], unit: Tensor) -> tuple[Tensor, Tensor]:
    """Return the LL bands (B,C,levels,1,h,w) and the detail bands (B,C,levels,3,h,w), divided by `unit`."""
    scaled = [band / scale for band, scale in zip(bands, unit.flatten(2, 3).unbind(2))]
    details: list[Tensor] = []
    for level in range(len(bands) // 4):
        details += scaled[4 * level + 1 : 4 * level + 4]
    return torch.stack(scaled[::4], 2).unsqueeze(3), torch.stack(details, 2).unflatten(2, [-1, 3])


def compute_log_ratio(foreground: Tensor, background: Tensor) -> Tensor:
    """Return the log ratio, saturating smoothly at +-8 so that no single band dominates the fusion."""
    epsilon = 3.35e-4
    return log_positive((foreground + epsilon * background) / (background + epsilon * foreground))
