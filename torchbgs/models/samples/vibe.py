"""ViBe, by Barnich and Van Droogenbroeck. It is patented: see docs/classical-models.md."""

import torch
from torch import Tensor

from torchbgs.functional.barrier import only_where, stored
from torchbgs.functional.packing import pack_channels, quantize_channels, unpack_channels
from torchbgs.functional.random import gather_self_or_neighbor, pixel_keys, sample_separable_uniform, uniform
from torchbgs.functional.reductions import compute_abs_differences, sum_planes
from torchbgs.functional.scalars import truncate
from torchbgs.models.base import State
from torchbgs.models.samples.bank import (
    MATCH_COUNT,
    SAMPLE_COUNT,
    SEED,
    SampleModel,
    create_bank,
    transpose_bank,
)
from torchbgs.utils.settings import Setting


class ViBe(SampleModel):
    """A pixel is background if enough of its samples are close in colour. Samples are replaced at random.

    The score is the deciding sample's distance beyond the threshold; an exact copy scores about -4. The search
    exits early at a score below -1, which is then an upper bound.

    Args:
        threshold: the largest difference in levels, as a mean over the channels, at which a sample matches.
        samples: samples per pixel.
        matches: matching samples that make a pixel background.
        period: the mean number of frames between a background pixel's updates of its own bank, and between its
            updates of a neighbor's. A bank receives at most one sample per frame.
        seed: for the random numbers. A stream reads it at its first frame.

    Raises:
        ValueError: if a setting is out of range.
    """

    by_rows = slot_major = True

    SETTINGS = {
        "threshold": Setting(float, 1, 255),
        "samples": SAMPLE_COUNT,
        "matches": MATCH_COUNT,
        "period": Setting(float, 1),
        "seed": SEED,
    }

    def __init__(
        self,
        threshold: float = 30.0,
        samples: int = 20,
        matches: int = 2,
        period: float = 16.0,
        seed: int = 0,
    ) -> None:
        super().__init__(["colours"], samples, seed, matches)
        self.threshold = threshold
        self.period = period

    def initial_state(self, frame: Tensor) -> State:
        keys = pixel_keys(frame, self.seed)
        colours = [pack_channels(quantize_channels(frame))] * self.matches
        for slot in range(self.matches, self.samples):
            noise = [uniform(keys, torch.tensor(-slot), channel) for channel in range(frame.shape[1])]
            colours.append(pack_channels(quantize_channels(frame + 20 * torch.cat(noise, 1) - 10)))
        return {"colours": create_bank(colours), "random": keys}

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        limit = self.threshold * frame.shape[1]
        sample = stored(pack_channels(quantize_channels(frame)))
        # Pixels selected with probability `2 * rate / period` propagate `sample`; -1 means no update.
        is_selected = sample_separable_uniform(state["random"], state["age"], 1) < 2 / self.period * rate
        propagated = stored(torch.where(is_selected, sample, -1))
        deciding_entry = self.find_deciding_sample(
            unpack_channels(sample, frame.shape[1]), state["colours"], limit
        )
        excess = (deciding_entry >> 7) - truncate(limit)
        incoming = gather_self_or_neighbor(propagated | (-excess >> 31), state["random"], state["age"], -1)
        changes = self.write_samples(
            state, [[incoming]], [torch.where(rate > 0, incoming + 1, 0)], self.sample_slot(state)
        )
        return self.score_sample(frame, state, excess, deciding_entry & 127, limit / 4), changes

    def find_deciding_sample(self, levels: list[Tensor], bank: Tensor, limit: float) -> Tensor:
        """Return the `matches`-th nearest entry: of the first slots if it scores below -1, else of all slots."""
        early_count = self.count_early_slots()
        nearest = [torch.full_like(levels[0], 0x7FFFFFFF)] * self.matches
        for slot, colour in enumerate(transpose_bank(bank)[:, :early_count].split(1, 1)):
            nearest = insert_nearest(nearest, levels, colour, slot)
        early_result = stored(nearest[-1])
        is_undecided = early_result >= truncate(truncate(limit) - limit / 4 + 1) * 128
        for slot, colour in enumerate(transpose_bank(bank).split(1, 1)[early_count:]):
            nearest = insert_nearest(nearest, levels, colour, early_count + slot)
        return torch.where(is_undecided, only_where(is_undecided, nearest[-1]), early_result)


def insert_nearest(nearest: list[Tensor], levels: list[Tensor], colour: Tensor, slot: int) -> list[Tensor]:
    """Insert the sample `colour` into the ascending list `nearest`. An entry is `distance << 7 | slot`."""
    entry = (sum_planes(compute_abs_differences(levels, unpack_channels(colour, len(levels)))) << 7) | slot
    shifted = [entry] + [torch.maximum(ranked, entry) for ranked in nearest[:-1]]
    return [torch.minimum(ranked, other) for ranked, other in zip(nearest, shifted)]
