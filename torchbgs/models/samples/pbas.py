"""The pixel-based adaptive segmenter, by Hofmann, Tiefenbacher and Rigoll, as BGSLibrary runs it."""

import torch
from torch import Tensor

from torchbgs.functional.barrier import only_where, stored
from torchbgs.functional.frames import round_straight_through
from torchbgs.functional.morphology import apply_mask_sign, get_shifts, get_window, median
from torchbgs.functional.packing import pack_channels, quantize_channels, unpack_channels
from torchbgs.functional.random import pixel_keys
from torchbgs.functional.reductions import min_planes, sum_planes
from torchbgs.models.base import State
from torchbgs.models.samples.bank import (
    MATCH_COUNT,
    MEDIAN_SIZE,
    SAMPLE_COUNT,
    SEED,
    Query,
    Records,
    SampleModel,
    create_bank,
    create_record,
    enumerate_slots,
    get_excess,
    get_payload,
    get_slot,
    mask_updates,
    transpose_bank,
)
from torchbgs.utils.settings import Setting


class PBAS(SampleModel):
    """Samples of colour and edge strength, with a threshold and an update period that adapt at each pixel.

    The score is the deciding sample's distance beyond the pixel's threshold, with the filtered mask's sign.

    Args:
        threshold: the minimum and initial threshold on the distance, in levels.
        threshold_scale: a pixel's threshold follows this multiple of its mean distance to its samples.
        edge_weight: the weight of edge strength, relative to its mean over the frame's failed comparisons.
        period: the initial update period, which then adapts between 2 and 200 frames.
        samples, matches, seed: as in `ViBe`. The first `samples` frames fill the bank unconditionally.
        median_size: the side of the median filter; 1 disables it.

    Raises:
        ValueError: if a setting is out of range.
    """

    SETTINGS = {
        "threshold": Setting(float, 1, 255),
        "threshold_scale": Setting(float, 0, 100),
        "edge_weight": Setting(float, 0, 100),
        "period": Setting(float, 2, 200),
        "samples": SAMPLE_COUNT,
        "matches": MATCH_COUNT,
        "median_size": MEDIAN_SIZE,
        "seed": SEED,
    }

    def __init__(
        self,
        threshold: float = 18.0,
        threshold_scale: float = 5.0,
        edge_weight: float = 7.0,
        period: float = 18.0,
        samples: int = 20,
        matches: int = 2,
        median_size: int = 5,
        seed: int = 0,
    ) -> None:
        super().__init__(["colours", "edges"], samples, seed, matches)
        self.threshold = threshold
        self.threshold_scale = threshold_scale
        self.edge_weight = edge_weight
        self.period = period
        self.median_size = median_size

    def initial_state(self, frame: Tensor) -> State:
        blurred = blur_gaussian(frame)
        plane = torch.zeros_like(frame[:, :1])
        return {
            "colours": create_bank([pack_channels(quantize_channels(blurred))] * self.samples),
            "edges": create_bank([pack_channels(compute_edge_strengths(blurred))] * self.samples),
            "verdicts": create_bank([plane.int()] * self.samples),
            "random": pixel_keys(frame, self.seed),
            "threshold": plane + self.threshold,
            "period": plane + self.period,
            "mean_distance": plane,
            "edge_scale": plane[:, :, :1, :1] + 20,
        }

    def compute_records(self, words: list[Tensor], query: Query) -> Tensor:
        channels = len(query["levels"])
        threshold, edge_gain = query["limits"]
        edge = compute_distance(query["edges"], unpack_channels(words[1], channels))
        colour = compute_distance(query["levels"], unpack_channels(words[0], channels))
        distance = colour + edge_gain * compute_edge_term(edge, channels)
        # The payload is the distance for a match and the edge difference otherwise, with 4 fractional bits.
        payload = (16 * torch.where(distance < threshold, distance, edge) + 0.5).clamp(max=0xFFFF).int()
        return create_record((2 * (distance - threshold)).floor().int() + 1) | payload

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        blurred = blur_gaussian(frame)
        channels = frame.shape[1]
        levels = [stored(plane) for plane in quantize_channels(blurred)]
        edges = [stored(plane) for plane in compute_edge_strengths(blurred)]
        limits = [state["threshold"], self.edge_weight / state["edge_scale"]]
        unit = self.threshold / 2
        records, verdicts = self.compare_samples(
            state, {"levels": levels, "edges": edges, "limits": limits}, unit
        )
        matches = self.find_first_matches(records)
        is_background = torch.where(get_excess(matches[-1]) > 0, 0.0, 1.0)

        age, is_filling = state["age"], state["age"] < self.samples
        probability = is_background * rate * (200 / state["period"]).ceil() / 200
        own_event = self.sample_bernoulli_margin(state, torch.where(is_filling, rate.sign(), probability), 1)
        # Any pixel of the 3x3 block may trigger a second update with this pixel's features, even foreground ones.
        trigger_probability = (8 * self.sample_neighbor(state, [probability], 0)[0] + probability) / 9
        triggered_event = self.sample_bernoulli_margin(
            state, trigger_probability * torch.where(is_filling, 0.0, rate.sign()), 2
        )
        sample = [pack_channels(levels), pack_channels(edges)]
        slot = torch.where(is_filling, age, self.sample_slot(state))
        # Duplicates in adjacent slots would often be the first two matches, and inflate the mean distance.
        changes = self.write_samples(
            state, [sample, sample], [own_event, triggered_event], slot, self.samples // 2
        )
        changes["verdicts"] = verdicts

        min_distance = min_planes([get_payload(match) for match in matches]) / 16
        gain = torch.where(own_event > 0, is_background / age.clamp(max=self.samples), 0.0)
        mean_distance = state["mean_distance"] + gain * (min_distance - state["mean_distance"])
        changes.update(mask_updates(rate, self.apply_feedback(state, mean_distance, is_background), state))
        scale = {"edge_scale": compute_edge_scale(records, get_slot(matches[-1]), channels)}
        changes.update(mask_updates(rate.amax([2, 3], keepdim=True), scale, state))

        score = self.score_record(blurred, state, self.find_deciding_record(records), unit)
        return apply_mask_sign(score, median(1 - is_background, self.median_size)), changes

    def apply_feedback(self, state: State, mean_distance: Tensor, is_background: Tensor) -> State:
        """Move the threshold toward a multiple of `mean_distance`, and shorten the period of background."""
        threshold = state["threshold"]
        threshold = threshold * torch.where(threshold < self.threshold_scale * mean_distance, 1.05, 0.95)
        period = state["period"] + torch.where(is_background > 0, -1.0, 0.05) / (mean_distance + 1)
        return {
            "mean_distance": mean_distance,
            "threshold": threshold.clamp(min=self.threshold),
            "period": torch.where((period > 2) & (period < 200), period, state["period"]),
        }


def blur_gaussian(frame: Tensor) -> Tensor:
    """Apply a 5x5 Gaussian of deviation 1.5, and round. Integer weights keep every sum exact."""
    frame = round_straight_through(frame)
    for dim in [-2, -1]:
        taps = get_shifts(frame, dim, 5)
        frame = 31 * (taps[0] + taps[4]) + 60 * (taps[1] + taps[3]) + 74 * taps[2]
    return round_straight_through(frame / 65536)


def compute_edge_strengths(blurred: Tensor) -> list[Tensor]:
    """Return the magnitude of each channel's Sobel gradient, as int32."""
    neighbors = get_window(blurred.detach(), 3)
    diagonal, antidiagonal = neighbors[8] - neighbors[0], neighbors[2] - neighbors[6]
    horizontal = diagonal + antidiagonal + 2 * (neighbors[5] - neighbors[3])
    vertical = diagonal - antidiagonal + 2 * (neighbors[7] - neighbors[1])
    return list((horizontal.square() + vertical.square()).sqrt().round().int().clamp(0, 1023).split(1, 1))


def compute_distance(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Return the Euclidean distance between two lists of int32 channels."""
    return sum_planes([(left - right).float().square() for left, right in zip(first, second)]).sqrt()


def compute_edge_term(edge: Tensor, channels: int) -> Tensor:
    """Return the edge difference as it enters the distance: squared in grey, unchanged in colour."""
    return edge.square() if channels == 1 else edge


def compute_edge_scale(records: Records, last_slot: Tensor, channels: int) -> Tensor:
    """Return each stream's mean edge term over the non-matching samples before `last_slot`."""
    # Integers, because a sum of floats would depend on the batch and the thread count.
    term_sums: list[Tensor] = []
    counts: list[Tensor] = []
    start = 0
    for group in records.groups:
        slot_margin = transpose_bank(last_slot) - start - enumerate_slots(group)
        is_failure = torch.minimum(get_excess(group), slot_margin).clamp(0, 1)
        terms = is_failure * compute_edge_term(get_payload(group) >> 4, channels)
        if start > 0:
            terms, is_failure = (
                only_where(records.margin >= 0, terms),
                only_where(records.margin >= 0, is_failure),
            )
        term_sums.append(terms.sum(2, dtype=torch.int32))
        counts.append(is_failure.sum(2, dtype=torch.int32))
        start += group.shape[2]
    return (
        (sum_planes(term_sums).sum([1, 2]) / (sum_planes(counts).sum([1, 2]) + 1))
        .clamp(min=20)
        .view(-1, 1, 1, 1)
    )
