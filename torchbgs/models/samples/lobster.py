"""LOBSTER, by St-Charles and Bilodeau: ViBe's bank, with texture as well as colour."""

import torch
from torch import Tensor

from torchbgs.functional.lbsp import compute_hamming_distance, compute_lbsp
from torchbgs.functional.morphology import apply_mask_sign, median
from torchbgs.functional.packing import pack_channels, unpack_channels
from torchbgs.functional.reductions import compute_abs_differences, max_planes, sum_planes
from torchbgs.functional.scalars import truncate
from torchbgs.models.base import State
from torchbgs.models.samples.bank import (
    MATCH_COUNT,
    MEDIAN_SIZE,
    SAMPLE_COUNT,
    SEED,
    Query,
    create_record,
    get_excess,
)
from torchbgs.models.samples.texture import TextureModel, pack_neighborhood, to_fixed_point
from torchbgs.utils.settings import Setting


class LOBSTER(TextureModel):
    """A sample matches if both its colour and its texture are close. A median filter cleans the mask.

    The score is the deciding sample's excess over its tightest limit, with the filtered mask's sign.

    Args:
        threshold: the largest colour difference in levels, as a mean over the channels; grey allows half.
        texture_threshold: the maximum number of bits, of 16, in which patterns may differ, averaged over channels.
        similarity: a neighbor's bit is set if it differs by more than this fraction of the level; half in grey.
        samples, matches, period, seed: as in `ViBe`.
        median_size: the side of the median filter; 1 disables it.

    Raises:
        ValueError: if a setting is out of range.
    """

    SETTINGS = {
        "threshold": Setting(float, 1, 255),
        "texture_threshold": Setting(int, 0, 16),
        "similarity": Setting(float, 0, 1),
        "samples": SAMPLE_COUNT,
        "matches": MATCH_COUNT,
        "period": Setting(float, 1),
        "median_size": MEDIAN_SIZE,
        "seed": SEED,
    }

    def __init__(
        self,
        threshold: float = 30.0,
        texture_threshold: int = 4,
        similarity: float = 0.365,
        samples: int = 35,
        matches: int = 2,
        period: float = 16.0,
        median_size: int = 9,
        seed: int = 0,
    ) -> None:
        super().__init__(samples, matches, similarity, seed)
        self.threshold = threshold
        self.texture_threshold = texture_threshold
        self.period = period
        self.median_size = median_size

    def compute_pattern(self, neighborhood: list[Tensor], reference: Tensor, channels: int) -> list[Tensor]:
        """Return the LBSP pattern of `neighborhood`, with a tolerance proportional to `reference`."""
        fraction = to_fixed_point(self.similarity / 2 if channels == 1 else self.similarity)
        tolerance = [(level * fraction + 0x8000) >> 16 for level in unpack_channels(reference, channels)]
        return compute_lbsp(neighborhood, reference, pack_channels(tolerance))

    def create_sample(self, neighborhood: list[Tensor], channels: int) -> list[Tensor]:
        """Return each pixel's colour, followed by its pattern relative to that colour."""
        return neighborhood[:1] + self.compute_pattern(neighborhood, neighborhood[0], channels)

    def initial_state(self, frame: Tensor) -> State:
        return self.initialize_bank(frame, self.create_sample(pack_neighborhood(frame), frame.shape[1]))

    def compute_records(self, words: list[Tensor], query: Query) -> Tensor:
        channels = len(query["levels"])
        colour = compute_abs_differences(query["levels"], unpack_channels(words[0], channels))
        pattern = self.compute_pattern(query["neighborhood"], words[0], channels)
        texture = unpack_channels(compute_hamming_distance(pattern, words[1:]), channels)
        bits = texture[0] if channels == 1 else combine_channel_distances(texture)
        colour_excess = combine_channel_distances(colour) - truncate(channels * self.threshold)
        # In the score, a bit equals eight levels.
        return create_record(torch.maximum(colour_excess, (bits - channels * self.texture_threshold) << 3))

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        channels = frame.shape[1]
        neighborhood = pack_neighborhood(frame)
        query = {"levels": unpack_channels(neighborhood[0], channels), "neighborhood": neighborhood}
        unit = channels * self.threshold / 4
        records, verdicts = self.compare_samples(state, query, unit)
        deciding_record = self.find_deciding_record(records)
        raw_mask = torch.where(get_excess(deciding_record) > 0, 1.0, 0.0)
        score = self.score_record(frame, state, deciding_record, unit)
        sample = self.create_sample(neighborhood, channels)
        changes = self.update_bank(state, sample, (1 - raw_mask) / self.period, rate)
        changes["verdicts"] = verdicts
        return apply_mask_sign(score, median(raw_mask, self.median_size)), changes


def combine_channel_distances(distances: list[Tensor]) -> Tensor:
    """Return the sum of `distances`, or twice the largest if that is greater: a channel may use half the limit."""
    return torch.maximum(sum_planes(distances), 2 * max_planes(distances))
