"""The kernel density estimate of Elgammal, Harwood and Davis."""

import math

import torch
from torch import Tensor

from torchbgs.functional.barrier import only_where, stored
from torchbgs.functional.frames import round_straight_through
from torchbgs.functional.logarithm import log_positive
from torchbgs.functional.packing import pack_channels, quantize_channels, unpack_channels
from torchbgs.functional.random import pixel_keys, sample_separable_uniform
from torchbgs.functional.reductions import sum_planes
from torchbgs.models.base import State
from torchbgs.models.samples.bank import (
    SAMPLE_COUNT,
    SEED,
    SampleModel,
    create_bank,
    mask_updates,
    transpose_bank,
)
from torchbgs.utils.settings import Setting


class KDE(SampleModel):
    """A Gaussian kernel on each of a pixel's recent background values. A pixel of low density is foreground.

    In colour the kernels lie on chromaticity, and a sample counts only if its brightness is near the pixel's,
    so that shadows are background. The score is a quarter of the log of the threshold over the density. Where the two
    newest samples alone bring it below -1, the others are skipped.

    Args:
        threshold: the density, per level or squared level, below which a pixel is foreground.
        samples: samples per pixel.
        history: frames over which the samples are spread, if there are more frames than samples.
        brightness_tolerance: the fraction of a sample's brightness by which the pixel's may differ, in colour.
        training_frames: the number of initial frames that are learned unconditionally.
        patience: consecutive foreground frames after which a pixel is learned as background.
        seed: for selecting the frames to learn at a learning rate below 1. A stream reads it at its first frame.

    Raises:
        ValueError: if a setting is out of range.
    """

    by_rows = slot_major = True

    SETTINGS = {
        "threshold": Setting(float, 1e-20, 1),
        "samples": SAMPLE_COUNT,
        "history": Setting(int, 1, 10_000),
        "brightness_tolerance": Setting(float, 0, 0.99),
        "training_frames": Setting(int, 1, 10_000),
        "patience": Setting(int, 1, 10_000_000),
        "seed": SEED,
    }

    def __init__(
        self,
        threshold: float = 1e-7,
        samples: int = 20,
        history: int = 50,
        brightness_tolerance: float = 0.3,
        training_frames: int = 10,
        patience: int = 500,
        seed: int = 0,
    ) -> None:
        super().__init__(["features"], samples, seed)
        self.threshold = threshold
        self.brightness_tolerance = brightness_tolerance
        self.history = history
        self.training_frames = training_frames
        self.patience = patience

    def initial_state(self, frame: Tensor) -> State:
        sample = pack_channels(quantize_channels(torch.cat(compute_features(frame), 1)))
        state = {
            f"median_change{axis}": torch.ones_like(frame[:, :1]) for axis in range(min(frame.shape[1], 2))
        }
        state["features"] = create_bank([sample] * self.samples)
        state["latest"] = sample
        state["unmatched"] = torch.zeros_like(frame[:, :1])
        state["random"] = pixel_keys(frame, self.seed)
        return state

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        values = compute_features(frame)
        # For Gaussian noise, the deviation is 1.04 times the median change from one frame to the next.
        medians = [state[f"median_change{axis}"] for axis in range(min(len(values), 2))]
        deviations = [(1.04 * median).clamp(0.5, 36.5) for median in medians]
        query = values[:2] + [(0.5 / 256) / deviation.square() for deviation in deviations]
        if len(values) == 3:
            query += self.compute_brightness_range(values[2].detach())
        min_sum = self.threshold * self.samples * math.sqrt(2 * math.pi) ** len(deviations) * deviations[0]
        min_sum = min_sum * deviations[1] if len(deviations) == 2 else min_sum
        kernel_sum = stored(self.sum_kernels(state, [stored(plane) for plane in query], min_sum))
        changes = self.update_state(
            state, [quantize_channels(value)[0] for value in values], kernel_sum < min_sum, rate
        )
        # Dividing by `kernel_sum` would overflow the gradient.
        return log_positive(kernel_sum / min_sum) / -4, changes

    def sum_kernels(self, state: State, query: list[Tensor], min_sum: Tensor) -> Tensor:
        """Sum the kernels of all samples, or of the two newest where those exceed `min_sum` by a factor of e**4."""
        bank = state["features"]
        streams, rows, slots = self.get_slot_indices(state, self.get_write_slot(state["age"] - 1), 2, -1)
        newest_sum = sum_planes(
            [evaluate_kernel(sample_word, query) for sample_word in bank[streams, rows, slots].split(1, 1)]
        )
        is_undecided = stored(math.exp(4) * min_sum - newest_sum) > 0
        terms = [evaluate_kernel(sample_word, query) for sample_word in transpose_bank(bank).split(1, 1)]
        return torch.where(is_undecided, only_where(is_undecided, sum_planes(terms)), newest_sum)

    def get_write_slot(self, age: Tensor) -> Tensor:
        """Return the slot that stores the frame with index `age`."""
        return age * self.samples // self.get_span(age)

    def get_span(self, age: Tensor) -> Tensor:
        """Return the number of frames that the samples cover, shaped as `age`."""
        return (torch.zeros_like(age) + self.history).clamp(min=self.samples)

    def compute_brightness_range(self, brightness: Tensor) -> list[Tensor]:
        """Return the centre and half-width of the sample brightnesses that count. It includes +-2 levels."""
        low = torch.minimum(brightness * (1 / (1 + self.brightness_tolerance)), brightness - 2.5)
        high = torch.maximum(brightness * (1 / (1 - self.brightness_tolerance)), brightness + 2.5)
        return [(high + low) / 2, (high - low) / 2]

    def update_state(self, state: State, levels: list[Tensor], mask: Tensor, rate: Tensor) -> State:
        """Store the pixels that were background in this frame and the last, and track their median change."""
        unmatched = torch.where(mask, state["unmatched"] + rate, 0.0)
        is_stable = torch.maximum(unmatched, state["unmatched"]) == 0
        is_eligible = is_stable | (unmatched > self.patience) | (state["age"] < self.training_frames)
        draws = sample_separable_uniform(state["random"], state["age"], 0)
        update_margin = torch.where(is_eligible, rate, 0.0) - draws
        sample = pack_channels(levels)
        span = self.get_span(state["age"])
        changes = self.write_samples(state, [[sample]], [update_margin], self.get_write_slot(state["age"]))
        changes.update(mask_updates(rate, {"unmatched": unmatched, "latest": sample}, state))

        previous_levels = unpack_channels(state["latest"], len(levels))
        step_size = torch.where(update_margin > 0, 2 / (state["age"] + 1).clamp(max=span), 0.0)
        for axis in range(min(len(levels), 2)):
            median = state[f"median_change{axis}"]
            # An integer change represents the unit interval around it, part of which may lie above the median.
            quantile_error = ((levels[axis] - previous_levels[axis]).abs() - median).clamp(-0.5, 0.5)
            median = median + step_size * (median + 1) * quantile_error
            changes[f"median_change{axis}"] = median.clamp(min=0.25)
        return changes

    def background(self, state: State) -> Tensor:
        mean = self.compute_mean_sample(state)
        if mean.shape[1] == 1:
            return mean
        brightness = 3 * mean[:, 2:]
        red_and_green = mean[:, :2] * (brightness + 30) / 255 - 10
        return torch.cat([red_and_green, brightness - red_and_green.sum(1, keepdim=True)], 1)


def compute_features(frame: Tensor) -> list[Tensor]:
    """Return grey, or red chromaticity, green chromaticity and brightness, all in integer levels."""
    if frame.shape[1] == 1:
        return [round_straight_through(frame)]
    red, green, blue = frame.split(1, 1)
    brightness = red + green + blue
    # The offsets reduce the chromaticity noise of dark pixels.
    return [
        round_straight_through(255 * (red + 10) / (brightness + 30)),
        round_straight_through(255 * (green + 10) / (brightness + 30)),
        round_straight_through(brightness / 3),
    ]


def evaluate_kernel(sample_word: Tensor, query: list[Tensor]) -> Tensor:
    """Return the unnormalised kernel of each pixel's packed sample.

    `query` holds the pixel's value on each axis, each axis's precision / 512, and in colour the brightness range.
    """
    axes = min(len(query) // 2, 2)
    samples = [channel.to(query[0].dtype) for channel in unpack_channels(sample_word, 2 * axes - 1)]
    kernel = 1 - sum_planes(
        [(query[axis] - samples[axis]).square() * query[axes + axis] for axis in range(axes)]
    )
    if axes == 2:
        kernel = torch.where((samples[2] - query[4]).abs() < query[5], kernel, 0.0)
    # The lower bound keeps the logarithm finite and prevents slow denormals.
    kernel = kernel.clamp(min=0.8)
    # (1 - x / 256) ** 256 approximates exp(-x), which would dominate the run time.
    for _ in range(8):
        kernel = kernel.square()
    return kernel
