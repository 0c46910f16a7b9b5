"""SuBSENSE, by St-Charles, Bilodeau and Bergevin: LOBSTER's samples, tuned at each pixel by feedback."""

import torch
from torch import Tensor

from torchbgs.functional.barrier import stored
from torchbgs.functional.holes import find_holes
from torchbgs.functional.lbsp import compute_hamming_distance, compute_lbsp
from torchbgs.functional.morphology import apply_mask_sign, box_sum, closing, dilate, erode
from torchbgs.functional.packing import (
    count_bits,
    pack_channels,
    pack_constant,
    unpack_channels,
)
from torchbgs.functional.random import gather_gaussian_neighbor
from torchbgs.functional.reductions import (
    compute_abs_differences,
    concatenate_channels,
    max_planes,
    min_planes,
    sum_planes,
)
from torchbgs.functional.scalars import truncate
from torchbgs.models.base import State
from torchbgs.models.samples import subsense_feedback as feedback
from torchbgs.models.samples.bank import (
    MATCH_COUNT,
    SAMPLE_COUNT,
    SEED,
    Query,
    create_record,
    get_excess,
    get_payload,
    mask_updates,
)
from torchbgs.models.samples.texture import TextureModel, pack_neighborhood, to_fixed_point
from torchbgs.utils.settings import Setting


class SuBSENSE(TextureModel):
    """Colour and texture samples, with thresholds and update periods that adapt to each pixel's dynamics.

    The mask is closed, its holes are filled, and a median filter that grows with the frame cleans it. The score
    is the deciding sample's excess over its tightest limit, with that mask's sign.

    Args:
        threshold: the colour threshold in levels, which each pixel scales by a factor of 1 or more.
        texture_threshold: the bits of a pattern that may differ, beyond those that the same factor allows.
        similarity: a neighbor's bit is set if it differs by more than this fraction of the level; a third in grey.
        history: frames in the feedback's long running means. The short ones take a quarter.
        samples, matches, seed: as in `ViBe`.

    Raises:
        ValueError: if a setting is out of range.
    """

    # The number of iterations in hole filling depends on the mask.
    static_shapes = False

    SETTINGS = {
        "threshold": Setting(float, 1, 255),
        "texture_threshold": Setting(int, 0, 16),
        "similarity": Setting(float, 0, 1),
        "history": Setting(int, 4, 10_000),
        "samples": SAMPLE_COUNT,
        "matches": MATCH_COUNT,
        "seed": SEED,
    }

    def __init__(
        self,
        threshold: float = 30.0,
        texture_threshold: int = 3,
        similarity: float = 0.333,
        history: int = 100,
        samples: int = 50,
        matches: int = 2,
        seed: int = 0,
    ) -> None:
        super().__init__(samples, matches, similarity, seed)
        self.threshold = threshold
        self.texture_threshold = texture_threshold
        self.history = history

    def get_similarity(self, channels: int) -> float:
        """Return `similarity` for colour, and a third of it for grey."""
        return self.similarity / 3 if channels == 1 else self.similarity

    def compute_tolerance(self, reference: Tensor, channels: int, shift: Tensor) -> Tensor:
        """Return LBSP's tolerance plus `shift`: at least a quarter of the default, at most the default at 255."""
        fraction = to_fixed_point(self.get_similarity(channels))
        min_fraction = to_fixed_point(self.similarity / 4)
        maximum, offset = to_fixed_point(255 * self.similarity + 0.5), (shift << 16) + 0x8000
        tolerance = [
            torch.maximum((level * fraction + offset).clamp(max=maximum), level * min_fraction + 0xFFFF) >> 16
            for level in unpack_channels(reference, channels)
        ]
        return pack_channels(tolerance)

    def compute_own_pattern(self, neighborhood: list[Tensor], channels: int, shift: Tensor) -> list[Tensor]:
        """Return each pixel's LBSP pattern relative to its own colour."""
        tolerance = stored(self.compute_tolerance(neighborhood[0], channels, shift))
        return [stored(ring) for ring in compute_lbsp(neighborhood, neighborhood[0], tolerance)]

    def initial_state(self, frame: Tensor) -> State:
        state = feedback.create_state(frame)
        neighborhood = pack_neighborhood(frame)
        sample = neighborhood[:1] + self.compute_own_pattern(
            neighborhood, frame.shape[1], state["tolerance_shift"]
        )
        state.update(self.initialize_bank(frame, sample))
        state.update({f"last_{name}": word for name, word in zip(self.word_keys, sample)})
        return state

    def compute_limits(self, state: State, channels: int) -> list[Tensor]:
        """Return each pixel's limits on the colour and texture distances, summed over the channels."""
        factor, unstable = state["factor"], state["unstable"]
        levels = (self.threshold * factor - self.threshold / 5 * (1 - unstable)).int()
        power_of_two = torch.ones_like(levels) << (factor + 0.5).clamp(max=8).int()
        return [channels * levels, channels * (power_of_two + self.texture_threshold * (1 + unstable.int()))]

    def compute_records(self, words: list[Tensor], query: Query) -> Tensor:
        channels = len(query["levels"])
        max_levels, max_bits, shift = query["limits"]
        tolerance = self.compute_tolerance(words[0], channels, shift)
        cross_pattern = compute_lbsp(query["neighborhood"], words[0], tolerance)
        own_bits = compute_hamming_distance(query["pattern"], words[1:])
        texture = ((own_bits + compute_hamming_distance(cross_pattern, words[1:])) >> 1) & pack_constant(31)
        packed_penalties = 15 * ((texture >> (2 if channels == 1 else 1)) & pack_constant(15))
        penalties = unpack_channels(packed_penalties, channels)
        colour = compute_abs_differences(query["levels"], unpack_channels(words[0], channels))
        combined = [(difference + penalty).clamp(max=255) for difference, penalty in zip(colour, penalties)]
        levels, bits = sum_planes(combined), sum_planes(unpack_channels(texture, channels))
        # A single channel is limited to half of the total limit. In the score, a bit equals eight levels.
        excess = torch.maximum(
            torch.maximum(levels, 2 * max_planes(combined)) - max_levels, (bits - max_bits) << 3
        )
        return create_record(excess) | (levels << 6) | bits

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        channels, shift = frame.shape[1], state["tolerance_shift"]
        neighborhood = pack_neighborhood(frame)
        levels = unpack_channels(neighborhood[0], channels)
        pattern = self.compute_own_pattern(neighborhood, channels, shift)
        limits = [stored(limit) for limit in self.compute_limits(state, channels)] + [shift]
        query = {"levels": levels, "neighborhood": neighborhood, "pattern": pattern, "limits": limits}
        unit = channels * self.threshold / 4
        records, verdicts = self.compare_samples(state, query, unit)
        matches = self.find_first_matches(records)
        raw_mask = torch.where(get_excess(matches[-1]) > 0, 1.0, 0.0)
        final_mask, dilated_mask = filter_mask(raw_mask).split(1, 1)

        sample = neighborhood[:1] + pattern
        last_sample = [state[f"last_{name}"] for name in self.word_keys]
        colour_change = sum_planes(compute_abs_differences(levels, unpack_channels(last_sample[0], channels)))
        texture_change = sum_planes(
            unpack_channels(compute_hamming_distance(pattern, last_sample[1:]), channels)
        )
        change = normalize_distance(colour_change, texture_change, channels)
        long_rate = 1 / (state["age"] + 1).clamp(max=self.history)
        short_rate = 1 / (state["age"] + 1).clamp(max=self.history // 4)
        scene_changes = feedback.detect_scene_change(state, frame.detach(), long_rate, short_rate)
        scene_changes.update(self.adapt_tolerance(state, pattern, channels))
        distance = compute_min_distance(matches, channels)
        pixel_changes = feedback.update_statistics(
            state, raw_mask, final_mask, dilated_mask, distance, change, long_rate, short_rate
        )
        pixel_changes.update(feedback.update_controls(state, pixel_changes, scene_changes))

        changes = self.update_bank_adaptively(state, pixel_changes, sample, rate)
        changes["verdicts"] = verdicts
        changes.update({f"last_{name}": word.clone() for name, word in zip(self.word_keys, sample)})
        changes.update(mask_updates(rate, pixel_changes, state))
        changes.update(mask_updates(rate.amax([2, 3], keepdim=True), scene_changes, state))
        deciding_record = self.find_deciding_record(records)
        score = self.score_record(frame, state, deciding_record, unit)
        return apply_mask_sign(score, final_mask > 0), changes

    def update_bank_adaptively(
        self, state: State, pixel_changes: State, sample: list[Tensor], rate: Tensor
    ) -> State:
        """Update at each pixel's period: over a wider radius where unstable, faster in ghosts and after a reset."""
        raw_mask, period = pixel_changes["raw"], state["period"].ceil()
        own_probability = torch.where(raw_mask > 0, torch.where(state["cooldown"] > 0, 0.5, 0.0), 1 / period)
        samples, events = [sample], [self.sample_bernoulli_margin(state, own_probability * rate, 0)]

        uses_wide_radius = torch.where(
            feedback.get_relative_area(raw_mask) > 2, 1.0, pixel_changes["unstable"]
        )
        propagation = (
            (1 - raw_mask) * rate / torch.where(uses_wide_radius > 0, (period / 2).floor() + 1, period)
        )
        ghost_margin = torch.minimum(pixel_changes["raw_short"] - 0.995, 0.01 - pixel_changes["change"])
        ghost_probability = torch.where(ghost_margin > 0, rate / state["least_period"], 0.0)
        # Probabilities are gathered with the int32 samples, so they are converted to fixed point.
        for radius, probability in [
            (1, propagation * (1 - uses_wide_radius)),
            (2, propagation * uses_wide_radius),
        ]:
            neighbor = self.sample_neighbor(
                state, sample + [(probability.clamp(max=1) * 2**24).int()], radius, radius
            )
            acceptance = torch.maximum(neighbor[-1] / 2**24, ghost_probability) * (neighbor[-1] * rate).sign()
            samples.append(neighbor[:-1])
            events.append(self.sample_bernoulli_margin(state, acceptance, 2 + radius))

        # A reset redraws five samples as on the first frame, one per frame.
        reset_rate = torch.where(state["cooldown"] >= 20, (1 - pixel_changes["final"]) * rate, 0.0)
        neighbor = gather_gaussian_neighbor(sample + [reset_rate.sign().int()], state["random"], state["age"])
        samples.append(neighbor[:-1])
        events.append(self.sample_bernoulli_margin(state, reset_rate * neighbor[-1], 5))
        return self.write_samples(state, samples, events, self.sample_slot(state))

    def adapt_tolerance(self, state: State, pattern: list[Tensor], channels: int) -> State:
        """Lower the tolerance while under a tenth of the frame has texture, and raise it while over half has."""
        bits = sum_planes(unpack_channels(count_bits(pattern[0], pattern[1]), channels))
        textured_count = (bits - (1 if channels == 1 else 3)).clamp(0, 1).sum([2, 3], keepdim=True)
        textured, previous = textured_count / (bits.shape[2] * bits.shape[3]), state["textured"]
        is_high, is_low = torch.minimum(textured, previous) > 0.5, torch.maximum(textured, previous) < 0.1
        increment = is_high.int() - is_low.int()
        min_shift = truncate(255 * (self.similarity / 4 - self.get_similarity(channels))) - 1
        shift = (state["tolerance_shift"] + increment).clamp(min_shift, truncate(255 * self.similarity) + 1)
        return {"textured": textured, "tolerance_shift": shift}


def normalize_distance(levels: Tensor, bits: Tensor, channels: int) -> Tensor:
    """Combine colour and texture distances, summed over the channels, into one number in [0, 1]."""
    return levels * (0.5 / (255 * channels)) + bits * (0.5 / (16 * channels))


def compute_min_distance(matches: list[Tensor], channels: int) -> Tensor:
    """Return the minimum distance among the first `matches`, plus the fraction of them that are missing."""
    levels = min_planes([get_payload(match) >> 6 for match in matches])
    bits = min_planes([get_payload(match) & 63 for match in matches])
    missing = sum_planes([get_excess(match).clamp(max=1) for match in matches]) / len(matches)
    return (normalize_distance(levels, bits, channels) + missing).clamp(max=1)


def filter_mask(raw_mask: Tensor) -> Tensor:
    """Return two 0/1 planes: `raw_mask` after closing, hole filling and a median; and that mask dilated by 3 pixels."""
    # Hole filling has data-dependent shapes, so a traced graph calls the filter as one custom operator.
    if not torch.jit.is_scripting() and torch.compiler.is_compiling():
        return torch.ops.torchbgs.subsense_masks(raw_mask)
    return filter_mask_eagerly(raw_mask)


def filter_mask_eagerly(raw_mask: Tensor) -> Tensor:
    mask = raw_mask.to(torch.uint8)
    closed = closing(mask, 3)
    area = raw_mask.shape[2] * raw_mask.shape[3] / 76_800
    side = 9 if area < 1.5 else 11 if area < 3.5 else 13
    # `morphology.median` without its conversion to float32: at most 13 * 13 ones fit in uint8.
    final_mask = box_sum(mask | find_holes(closed) | erode(closed, 7), side) > side * side // 2
    return concatenate_channels([final_mask, dilate(final_mask, 7)]).to(torch.uint8).float()


torch.library.define("torchbgs::subsense_masks", "(Tensor raw) -> Tensor")
torch.library.impl("torchbgs::subsense_masks", "default", filter_mask_eagerly)
torch.library.register_fake(
    "torchbgs::subsense_masks", lambda raw_mask: concatenate_channels([raw_mask, raw_mask])
)
