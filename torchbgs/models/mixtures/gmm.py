"""Zivkovic's Gaussian mixture, the method of OpenCV's MOG2."""

import torch
from torch import Tensor

from torchbgs.functional.reductions import compute_squared_distance, sum_planes
from torchbgs.models.base import BackgroundModel, State, get_frame_shape
from torchbgs.models.mixtures.mixture import Mixture, Modes, compute_learning_rate, distance_to_score
from torchbgs.utils.settings import STRUCTURAL_FLAG, Delegate, Setting


class GMM(BackgroundModel):
    """An adaptive mixture of Gaussians at each pixel, for any number of channels.

    The score is the distance to the nearest background mode, in standard deviations beyond the threshold.
    Variances are in levels from 0 to 255 whatever the frames' dtype, so OpenCV's settings carry over.

    Args:
        history: the learning rate converges to `1 / history`.
        threshold: squared distance, in variances, from which a pixel is foreground.
        shadows: exclude attenuated copies of the background from the mask; `labels` reports them.
        shadow_threshold: the darkest shadow, as a fraction of the background's brightness.
        modes, match_threshold, background_ratio, var_init, var_min, var_max, prior: as for `Mixture`.

    Raises:
        ValueError: if a setting is out of range.
    """

    SETTINGS = {
        "history": Setting(int, 1, 2**53),
        "threshold": Setting(float, 1e-6),
        "modes": Delegate("mixture"),
        "match_threshold": Delegate("mixture"),
        "background_ratio": Delegate("mixture"),
        "var_init": Delegate("mixture"),
        "var_min": Delegate("mixture"),
        "var_max": Delegate("mixture"),
        "prior": Delegate("mixture"),
        "shadows": STRUCTURAL_FLAG,
        "shadow_threshold": Setting(float, 0, 1),
    }

    def __init__(
        self,
        history: int = 500,
        threshold: float = 16.0,
        modes: int = 5,
        match_threshold: float = 9.0,
        background_ratio: float = 0.9,
        var_init: float = 15.0,
        var_min: float = 4.0,
        var_max: float = 75.0,
        prior: float = 0.05,
        shadows: bool = False,
        shadow_threshold: float = 0.5,
    ) -> None:
        super().__init__(any_channels=True)
        self.mixture = Mixture(modes, match_threshold, background_ratio, var_init, var_min, var_max, prior)
        self.history = history
        self.threshold = threshold
        self.shadows = shadows
        self.shadow_threshold = shadow_threshold

    def tunable(self) -> list[str]:
        return ["threshold"]

    def initial_state(self, frame: Tensor) -> State:
        state = self.mixture.pack_modes(self.mixture.initialize_modes(list(frame.split(1, 1))))
        if self.shadows:
            state["shadow"] = torch.zeros_like(frame[:, :1], dtype=torch.uint8)
        return state

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        values = list(frame.split(1, 1))
        alpha = compute_learning_rate(state["age"], self.history, rate)
        distance, modes = self.mixture(values, self.mixture.unpack_modes(state, len(values)), alpha)
        score = distance_to_score(distance, self.threshold)
        changes = self.mixture.pack_modes(modes)
        if self.shadows:
            is_shadow = (score > 0) & self.detect_shadow(values, modes)
            changes["shadow"] = is_shadow.to(torch.uint8)
            score = torch.where(is_shadow, -score, score)
        return score, changes

    def detect_shadow(self, values: list[Tensor], modes: Modes) -> Tensor:
        """Return where `values` matches a background mode scaled by a factor in [`shadow_threshold`, 1]."""
        is_shadow = torch.zeros_like(values[0], dtype=torch.bool)
        remaining_weights = self.mixture.compute_remaining_weights([mode[0] for mode in modes])
        for mode, remaining in zip(modes, remaining_weights):
            means = mode[2:]
            dot_product = sum_planes([value * mean for value, mean in zip(values, means)])
            squared_norm = sum_planes([mean * mean for mean in means])
            attenuation = dot_product / squared_norm.clamp(min=1e-12)
            residual = compute_squared_distance(values, [attenuation * mean for mean in means])
            is_attenuated = (attenuation >= self.shadow_threshold) & (attenuation <= 1)
            is_shadow = is_shadow | (
                (remaining > 0)
                & (mode[0] > 0)
                & is_attenuated
                & (residual < self.threshold * mode[1] * attenuation.square())
            )
        return is_shadow

    def background(self, state: State) -> Tensor:
        return self.mixture.compute_background(self.mixture.unpack_modes(state, get_frame_shape(state)[1]))

    def labels(self, score: Tensor, state: State) -> Tensor:
        """Label the latest frame as OpenCV does.

        Args:
            score, state: the results for that frame.

        Returns:
            uint8, shaped as `score`: 0 for background, 127 for shadow and 255 for foreground.
        """
        labels = 255 * (score > 0).to(torch.uint8)
        return labels + 127 * state["shadow"] if self.shadows else labels
