"""Stauffer and Grimson's Gaussian mixture, the "GMM" of the refinement paper."""

import torch
from torch import Tensor

from torchbgs.functional.reductions import sum_planes
from torchbgs.models.base import BackgroundModel, State, get_frame_shape
from torchbgs.models.mixtures.mixture import Mixture, Modes, distance_to_score, select_mode
from torchbgs.utils.settings import Delegate, Setting


class GrimsonGMM(BackgroundModel):
    """A mixture with a constant learning rate, ranked by weight over deviation, as BGSLibrary's DPGrimsonGMM.

    The score is the distance to the nearest background mode, in standard deviations beyond the threshold.
    Grey counts as three equal channels.

    Args:
        learning_rate: the fraction of weight that moves to the matching mode each frame.
        threshold: squared distance, in variances, from which a pixel is foreground.
        modes, match_threshold, background_ratio, var_init, var_min, var_max: as for `Mixture`.

    Raises:
        ValueError: if a setting is out of range.
    """

    SETTINGS = {
        "learning_rate": Setting(float, 0, 1),
        "threshold": Setting(float, 1e-6),
        "modes": Delegate("mixture"),
        "match_threshold": Delegate("mixture"),
        "background_ratio": Delegate("mixture"),
        "var_init": Delegate("mixture"),
        "var_min": Delegate("mixture"),
        "var_max": Delegate("mixture"),
    }

    def __init__(
        self,
        learning_rate: float = 0.01,
        threshold: float = 18.0,
        modes: int = 3,
        match_threshold: float = 9.0,
        background_ratio: float = 0.75,
        var_init: float = 36.0,
        var_min: float = 4.0,
        var_max: float = 180.0,
    ) -> None:
        super().__init__()
        self.mixture = Mixture(modes, match_threshold, background_ratio, var_init, var_min, var_max)
        self.learning_rate = learning_rate
        self.threshold = threshold

    def tunable(self) -> list[str]:
        return ["threshold"]

    def initial_state(self, frame: Tensor) -> State:
        return self.mixture.pack_modes(self.mixture.initialize_modes(split_channels(frame)))

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        values = split_channels(frame)
        modes = self.mixture.unpack_modes(state, len(values))
        distances = self.mixture.compute_distances(values, modes)
        distance = self.mixture.find_background_distance(distances, [mode[0] for mode in modes])
        alpha = (self.learning_rate * rate).clamp(max=1)
        updated = self.update_modes(values, modes, distances, alpha)
        return distance_to_score(distance, self.threshold), self.mixture.pack_modes(sort_modes(updated))

    def update_modes(
        self, values: list[Tensor], modes: Modes, distances: list[Tensor], alpha: Tensor
    ) -> Modes:
        """Update the first mode that matches `values`, or else replace the last slot with a new mode."""
        updated: Modes = []
        is_searching = (alpha > 0).to(alpha.dtype)
        for mode, distance in zip(modes, distances):
            is_matched = torch.where(distance < self.mixture.match_threshold, is_searching, 0.0)
            is_searching = is_searching - is_matched
            # Nothing is pruned, so the lower bound keeps an unused weight from becoming a slow denormal.
            decayed = torch.maximum((1 - alpha) * mode[0], mode[0].clamp(max=1e-12))
            # A gain above 1 would make a mode of low weight overshoot the value that it matched.
            moments = self.mixture.update_moments(mode, values, (alpha / (mode[0] + 1e-12)).clamp(max=1))
            updated.append(select_mode(is_matched, [decayed + alpha] + moments, [decayed] + mode[1:]))
        updated[-1] = select_mode(is_searching, self.mixture.create_component(values, alpha), updated[-1])

        total_weight = sum_planes([mode[0] for mode in updated])
        return [[torch.where(alpha > 0, mode[0] / total_weight, mode[0])] + mode[1:] for mode in updated]

    def background(self, state: State) -> Tensor:
        channels = get_frame_shape(state)[1]
        return torch.cat(self.mixture.unpack_modes(state, channels)[0][2:], 1) / (3 / channels) ** 0.5


def split_channels(frame: Tensor) -> list[Tensor]:
    """Return the channels, with grey scaled so that its squared distance counts three times."""
    return [frame * 3**0.5] if frame.shape[1] == 1 else list(frame.split(1, 1))


def sort_modes(modes: Modes) -> Modes:
    """Sort by weight over deviation. At most one mode is out of order, so two bubble passes suffice."""
    last = len(modes) - 1
    for slot in list(range(last - 1, -1, -1)) + list(range(1, last)):
        upper, lower = modes[slot], modes[slot + 1]
        swap_margin = lower[0].square() * upper[1] - upper[0].square() * lower[1]
        modes[slot], modes[slot + 1] = (
            select_mode(swap_margin, lower, upper),
            select_mode(swap_margin, upper, lower),
        )
    return modes
