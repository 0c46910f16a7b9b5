"""A mixture of Gaussians at every pixel.

Each mode is a list of equal-shaped planes: weight, variance, then one mean per channel. A weight of 0 marks
an empty slot. Separate planes let the compiler fuse the whole update into one vector loop.
"""

import torch
from torch import Tensor

from torchbgs.functional import barrier
from torchbgs.functional.reductions import compute_squared_distance, sum_planes
from torchbgs.functional.scalars import fill_like, is_neutral
from torchbgs.models.base import State
from torchbgs.utils.settings import Configurable, Setting

Modes = list[list[Tensor]]


class Mixture(Configurable):
    """Zivkovic's adaptive mixture, with the behaviour of OpenCV's MOG2. It holds settings only.

    Args:
        modes: Gaussians per pixel.
        match_threshold: the squared distance, in variances, within which a value matches a mode.
        background_ratio: the modes of largest weight, up to this total, are the background.
        var_init, var_min, var_max: a new mode's variance, and the bounds on every variance.
        prior: the fraction of the learning rate that every weight loses per frame, which prunes unused modes.
        widening: this times a mode's squared mean is added to the three variances above.

    Raises:
        ValueError: if a setting is out of range.
    """

    SETTINGS = {
        "modes": Setting(int, 2, 16, structural=True),
        "match_threshold": Setting(float, 1e-6),
        "background_ratio": Setting(float, 1e-6, 1),
        "var_init": Setting(float, 1e-6),
        "var_min": Setting(float, 1e-6, "var_max"),
        "var_max": Setting(float, "var_min"),
        "prior": Setting(float, 0, 0.5),
        "widening": Setting(float, 0, 0.5, neutral=0),
    }

    def __init__(
        self,
        modes: int = 5,
        match_threshold: float = 9.0,
        background_ratio: float = 0.9,
        var_init: float = 15.0,
        var_min: float = 4.0,
        var_max: float = 75.0,
        prior: float = 0.05,
        widening: float = 0.0,
    ) -> None:
        super().__init__()
        self.modes = modes
        self.match_threshold = match_threshold
        self.background_ratio = background_ratio
        self.var_init = var_init
        self.var_min = var_min
        self.var_max = var_max
        self.prior = prior
        self.widening = widening

    def initialize_modes(self, values: list[Tensor]) -> Modes:
        """Return one mode centred on `values`, which has one plane per channel, followed by empty slots."""
        first = self.create_component(values, torch.ones_like(values[0]))
        return [first] + [[torch.zeros_like(values[0])] + first[1:] for _ in range(self.modes - 1)]

    def forward(self, values: list[Tensor], modes: Modes, alpha: Tensor) -> tuple[Tensor, Modes]:
        """Score and learn one observation.

        Args:
            values: one plane per channel.
            modes: the current modes, in descending order of weight.
            alpha: the learning rate in [0, 1], which broadcasts against a plane.

        Returns:
            The squared distance, in variances, to the nearest background mode; and the updated modes.
        """
        distance, updated = self.search_modes(values, modes, alpha, self.modes)
        if torch.jit.is_scripting() or not (barrier.is_tracing_kernel and alpha.is_cpu and self.modes > 3):
            return distance, updated
        # Most pixels match their first mode and have no other in the background, so the others need not be read.
        first_distance, first_updated = self.search_modes(values, modes, alpha, 1)
        remaining = self.compute_remaining_weights(self.decay_weights(modes, alpha))[1]
        is_decided = (self.match_threshold - first_distance > 0) & ((remaining <= 0) | (modes[1][0] <= 0))
        selected = [
            [torch.where(is_decided, likely, other) for likely, other in zip(*pair)]
            for pair in zip([[first_distance], *first_updated], [[distance], *updated])
        ]
        return selected[0][0], selected[1:]

    def decay_weights(self, modes: Modes, alpha: Tensor) -> list[Tensor]:
        retention, penalty = 1 - alpha, alpha * self.prior
        return [retention * mode[0] - penalty for mode in modes]

    def search_modes(
        self, values: list[Tensor], modes: Modes, alpha: Tensor, count: int
    ) -> tuple[Tensor, Modes]:
        """Implement `forward` for an observation that is compared with the first `count` modes only."""
        penalty, weights = alpha * self.prior, self.decay_weights(modes, alpha)
        distances = self.compute_distances(values, modes[:count])
        background_distance = self.find_background_distance(distances, weights[:count])

        margins = [self.match_threshold - distance.detach() for distance in distances]
        decayed = [
            [torch.where(weight >= penalty, weight, 0.0)] + mode[1:] for weight, mode in zip(weights, modes)
        ]
        # `is_searching[k]` is 1 where no mode before k matches, and 0 throughout where `alpha` is 0.
        is_searching = [(alpha > 0).to(alpha.dtype)]
        for margin in margins:
            is_searching.append(torch.where(margin > 0, 0.0, is_searching[-1]))
        is_unmatched = is_searching[-1]

        match = self.find_first_match(margins, decayed[:count])
        match_weight = match[0] + alpha
        match = [match_weight] + self.update_moments(match, values, alpha / (match_weight + 1e-12))

        total_weight = sum_planes([(1 - is_unmatched) * alpha] + [mode[0] for mode in decayed])
        scale = torch.where(alpha > 0, (1 - is_unmatched * alpha) / (total_weight + 1e-12), 1.0)
        for mode in decayed + [match]:
            mode[0] = mode[0] * scale
        updated = select_mode(is_unmatched, self.create_component(values, alpha), match)
        return background_distance, self.insert_mode(updated, decayed[:count], is_searching) + decayed[count:]

    def compute_distances(self, values: list[Tensor], modes: Modes) -> list[Tensor]:
        """Return the squared distance to each mode, in variances; 1e12 for an empty slot."""
        return [
            torch.where(mode[0] > 0, compute_squared_distance(values, mode[2:]) / mode[1], 1e12)
            for mode in modes
        ]

    def compute_remaining_weights(self, weights: list[Tensor]) -> list[Tensor]:
        """Return `background_ratio` minus the weights before each mode, which is positive for a background mode."""
        remaining = [fill_like(weights[0], self.background_ratio)]
        for weight in weights[:-1]:
            remaining.append(remaining[-1] - weight)
        return remaining

    def find_background_distance(self, distances: list[Tensor], weights: list[Tensor]) -> Tensor:
        """Return the minimum of `distances` over the background modes."""
        minimum = distances[0]
        for distance, remaining in zip(distances[1:], self.compute_remaining_weights(weights)[1:]):
            minimum = torch.where((remaining > 0) & (distance < minimum), distance, minimum)
        return minimum

    def find_first_match(self, margins: list[Tensor], modes: Modes) -> list[Tensor]:
        """Return the first mode whose margin is positive, or else the last mode."""
        match = modes[-1]
        for slot in range(len(modes) - 2, -1, -1):
            match = select_mode(margins[slot], modes[slot], match)
        return match

    def update_moments(self, mode: list[Tensor], values: list[Tensor], gain: Tensor) -> list[Tensor]:
        """Return the variance and means of `mode`, interpolated toward `values` by the fraction `gain`."""
        means = [mean + gain * (value - mean) for mean, value in zip(mode[2:], values)]
        variance = mode[1] + gain * (compute_squared_distance(values, mode[2:]) - mode[1])
        if not is_neutral(self.widening, 0.0):
            offset = self.widening * means[0].square()
            return [variance.clamp(self.var_min + offset, self.var_max + offset)] + means
        return [variance.clamp(self.var_min, self.var_max)] + means

    def create_component(self, values: list[Tensor], weight: Tensor) -> list[Tensor]:
        """Return a new mode centred on `values`."""
        variance = fill_like(values[0], self.var_init)
        if not is_neutral(self.widening, 0.0):
            variance = variance + self.widening * values[0].square()
        return [weight, variance] + values

    def insert_mode(self, updated: list[Tensor], modes: Modes, is_searching: list[Tensor]) -> Modes:
        """Insert `updated` in order of weight. The modes between its new slot and its old one shift by one."""
        result: Modes = []
        carried = updated
        for slot, mode in enumerate(modes):
            # The last slot is replaced whatever the weights: by its own update, or by a new mode.
            is_replaced = (
                is_searching[slot]
                if slot == len(modes) - 1
                else torch.where(updated[0] >= mode[0], is_searching[slot], 0.0)
            )
            result.append(select_mode(is_replaced, carried, mode))
            carried = select_mode(is_replaced, mode, updated)
        return result

    def compute_background(self, modes: Modes) -> Tensor:
        """Return the weighted mean of the background modes, with the channels along dimension 1."""
        weights = [mode[0] for mode in modes]
        remaining_weights = self.compute_remaining_weights(weights)
        included = torch.stack(
            [weight * (remaining > 0) for weight, remaining in zip(weights, remaining_weights)]
        )
        means = torch.stack([torch.cat(mode[2:], 1) for mode in modes])
        return (included * means).sum(0) / included.sum(0)

    def pack_modes(self, modes: Modes, prefix: str = "") -> State:
        """Return `modes` as state entries, one per plane, whose keys start with `prefix`."""
        state: State = {}
        for slot, mode in enumerate(modes):
            for key, plane in zip(get_plane_keys(prefix, slot, len(mode) - 2), mode):
                state[key] = plane
        return state

    def unpack_modes(self, state: State, channels: int, prefix: str = "") -> Modes:
        """Invert `pack_modes`."""
        return [[state[key] for key in get_plane_keys(prefix, slot, channels)] for slot in range(self.modes)]


def select_mode(margin: Tensor, if_positive: list[Tensor], otherwise: list[Tensor]) -> list[Tensor]:
    """Select by the sign of `margin`. Conditions are floats, because bools in memory compile to scalar loops."""
    is_positive = margin > 0
    return [torch.where(is_positive, first, second) for first, second in zip(if_positive, otherwise)]


def get_plane_keys(prefix: str, slot: int, channels: int) -> list[str]:
    """Return the state keys of the mode in `slot`, in the order of its planes."""
    means = [f"{prefix}mean{slot}.{channel}" for channel in range(channels)]
    return [f"{prefix}weight{slot}", f"{prefix}variance{slot}"] + means


def compute_learning_rate(age: Tensor, history: int, rate: Tensor) -> Tensor:
    """Return `rate` times MOG2's learning rate, which decreases with `age` to `1 / history`."""
    return (rate / (2 * age + 2).clamp(max=history)).clamp(max=1)


def distance_to_score(squared_distance: Tensor, threshold: float) -> Tensor:
    """Return by how many standard deviations `squared_distance` exceeds the squared `threshold`."""
    # 1e-12 keeps the gradient finite at 0. The factor on the threshold makes a tie foreground, as in OpenCV.
    return (squared_distance + 1e-12).sqrt() - threshold**0.5 * (1 - 1.2e-7)
