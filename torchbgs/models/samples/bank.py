"""A bank of past samples at every pixel: comparing a frame with it, and updating it at random.

A sample is a few packed words (see `functional.packing`), the first of which is its colour. The bank is one
int32 tensor (B,H,N,W) per word, so that a frame's row stays in cache while it is compared with all N samples.
The search exits early where the first few samples decide, in a kernel one SIMD vector at a time.

A comparison gives one int32 record per sample, so that a plain minimum finds the best sample with all its fields.
From the most significant bit: 9 bits of excess (at most 0 for a match), 7 of slot, and 16 of payload, which the
method defines. The state keeps the records under the key "verdicts".
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbgs.functional.barrier import compute_where, only_where, stored
from torchbgs.functional.frames import round_straight_through
from torchbgs.functional.packing import unpack_channels
from torchbgs.functional.random import gather_neighbor, uniform
from torchbgs.functional.reductions import concatenate_channels
from torchbgs.functional.scalars import truncate
from torchbgs.models.base import BackgroundModel, State, get_frame_shape
from torchbgs.utils.settings import Setting

Query = dict[str, list[Tensor]]

SAMPLE_COUNT = Setting(int, 4, 127, structural=True)
MATCH_COUNT = Setting(int, 1, "samples", structural=True)
MEDIAN_SIZE = Setting(int, choices=tuple(range(1, 32, 2)), structural=True)
SEED = Setting(int, 0, 2**31 - 1, read_only=True)


class Records(NamedTuple):
    """The records of a bank.

    Attributes:
        groups: (B,H,n,W) for the early slots, followed by the same for the late slots if there are any.
        margin: (B,H,1,W). Where it is negative, the late records are int32's maximum, and a kernel skips them.
    """

    groups: list[Tensor]
    margin: Tensor


class SampleModel(BackgroundModel):
    """The base of the methods with a sample bank. `word_keys` lists the bank's entries in the state."""

    # True makes each slot contiguous in a kernel, for a method that reads a few slots fully and the rest sparsely.
    slot_major = False

    def __init__(self, word_keys: list[str], samples: int, seed: int, matches: int = 1) -> None:
        super().__init__()
        self.word_keys, self.samples, self.seed = word_keys, samples, seed
        if "matches" in self.SETTINGS:
            self.matches = matches

    def get_memory_layouts(self) -> dict[str, list[int]]:
        return {key: [0, 2, 1, 3] for key in self.word_keys if self.slot_major}

    def compute_records(self, words: list[Tensor], query: Query) -> Tensor:
        """Return the records, without slots, of the samples in `words`. `query` holds the frame's features."""
        raise NotImplementedError

    def split_bank(self, bank: Tensor) -> list[Tensor]:
        """Split `bank` into chunks of slots that fit in the CPU cache. A kernel's fused loop needs no split."""
        if not torch.jit.is_scripting() and torch.compiler.is_compiling():
            return [bank]
        return list(bank.split(max(1, 100_000 // (bank.shape[1] * bank.shape[3])), 2))

    def count_early_slots(self) -> int:
        """Return the number of slots that every pixel is compared with."""
        # Two extra slots, because one undecided pixel makes its whole SIMD vector search the bank.
        return min(self.matches + 2, self.samples)

    def compare_samples(self, state: State, query: Query, unit: float) -> tuple[Records, Tensor]:
        """Return the records of all samples twice: to search, and as the state's next "verdicts", (B,H,N,W).

        Where the first slots already give a score below -1, in multiples of `unit`, the others count as no match.
        """
        query = {name: [transpose_bank(plane) for plane in planes] for name, planes in query.items()}
        early_count = self.count_early_slots()
        early_records = stored(self.compare_slots(state, query, 0, early_count))
        verdicts = write_slots(state["verdicts"], early_records, 0)
        early = Records([early_records], early_records[:, :, :1])
        if early_count == self.samples:
            return early, verdicts
        margin = transpose_bank(stored(get_excess(self.find_deciding_record(early)) + truncate(unit - 0.5)))
        late_records = self.compare_slots(state, query, early_count, self.samples)
        verdicts = write_slots(verdicts, compute_where(margin >= 0, late_records, 0x7FFFFFFF), early_count)
        return Records([early_records, verdicts[:, :, early_count:]], margin), verdicts

    def compare_slots(self, state: State, query: Query, start: int, end: int) -> Tensor:
        """Return the records of the slots from `start` up to `end`."""
        words = [self.split_bank(state[key][:, :, start:end]) for key in self.word_keys]
        chunks = [
            self.compute_records([word[index] for word in words], query) for index in range(len(words[0]))
        ]
        records = chunks[0] if len(chunks) == 1 else torch.cat(chunks, 2)
        return records | ((enumerate_slots(records) + start) << 16)

    def find_first_matches(self, records: Records) -> list[Tensor]:
        """Return the first `matches` matching records in slot order. A missing one has a positive excess."""
        groups = [torch.where(group < 1 << 23, group & 0x7FFFFF, 0x7FFFFFFF) for group in records.groups]
        return find_smallest(Records(groups, records.margin), self.matches)

    def find_deciding_record(self, records: Records) -> Tensor:
        """Return the `matches`-th smallest record, which is a match if and only if the pixel is background."""
        return find_smallest(records, self.matches)[-1]

    def score_record(self, frame: Tensor, state: State, record: Tensor, unit: float) -> Tensor:
        """Return `score_sample` for the excess and the slot in `record`."""
        return self.score_sample(frame, state, get_excess(record), get_slot(record), unit)

    def score_sample(self, frame: Tensor, state: State, excess: Tensor, slot: Tensor, unit: float) -> Tensor:
        """Return `excess / unit`, with the gradient of the colour distance from `frame` to the sample in `slot`."""
        score = (excess.to(frame.dtype) - 0.5) * (1 / unit)
        if not frame.requires_grad and frame.dtype != torch.float64:
            return score
        sample = transpose_bank(state[self.word_keys[0]]).gather(1, slot.long())
        colour = torch.cat(unpack_channels(sample, frame.shape[1]), 1)
        surrogate = (round_straight_through(frame) - colour).abs() - (frame.detach().round() - colour).abs()
        return score + surrogate.sum(1, keepdim=True) / unit

    def sample_bernoulli_margin(self, state: State, probability: Tensor, draw: int) -> Tensor:
        """Return a plane that is positive with `probability`. Each call within a step needs its own `draw`.

        Events are numbers, because bools in memory compile to scalar loops.
        """
        return probability - uniform(state["random"], state["age"], draw)

    def sample_neighbor(self, state: State, planes: list[Tensor], draw: int, radius: int = 1) -> list[Tensor]:
        """Return the `planes` of a random neighbor.

        The published methods scatter a pixel's sample to a neighbor. Gathering avoids write conflicts.
        """
        return gather_neighbor(planes, state["random"], state["age"], draw, radius)

    def sample_slot(self, state: State) -> Tensor:
        """Return one random slot per stream, (B,1,1,1). Slots are exchangeable, so all pixels can share it."""
        return (uniform(state["random"][:, :, :1, :1], state["age"], 13) * self.samples).long()

    def get_slot_indices(
        self, state: State, slot: Tensor, slot_count: int, slot_step: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return indices that select (B,slot_count,H,W) from a bank: every `slot_step`-th slot from `slot`."""
        streams = torch.arange(slot.shape[0], device=slot.device).view(-1, 1, 1)
        rows = torch.arange(state["random"].shape[2], device=slot.device)
        slots = slot[:, 0] + slot_step * torch.arange(slot_count, device=slot.device).view(-1, 1)
        return streams, rows, slots % self.samples

    def write_samples(
        self,
        state: State,
        samples: list[list[Tensor]],
        events: list[Tensor],
        slot: Tensor,
        slot_step: int = 1,
    ) -> State:
        """Write up to four `samples`, where their `events` are positive, to every `slot_step`-th slot from `slot`."""
        streams, rows, slots = self.get_slot_indices(state, slot, len(samples), slot_step)
        indices: list[Tensor | None] = [streams, rows, slots]
        bank: State = {}
        for word, key in enumerate(self.word_keys):
            old_planes = state[key][streams, rows, slots].split(1, 1)
            new_planes = [
                torch.where(event > 0, sample[word], old)
                for sample, event, old in zip(samples, events, old_planes)
            ]
            # Unlike `scatter`, `index_put` compiles to an in-place write, with no copy of the bank.
            bank[key] = state[key].index_put(indices, concatenate_channels(new_planes))
        return bank

    def update_bank(self, state: State, sample: list[Tensor], probability: Tensor, rate: Tensor) -> State:
        """Write `sample` to its pixel's bank with `probability * rate`, and independently to a neighbor's."""
        probability = probability * rate
        propagated = torch.where(self.sample_bernoulli_margin(state, probability, 1) > 0, sample[0], -1)
        neighbor = self.sample_neighbor(state, [propagated] + sample[1:], 0)
        events = [
            self.sample_bernoulli_margin(state, probability, 2),
            torch.where(rate > 0, neighbor[0] + 1, 0),
        ]
        return self.write_samples(state, [sample, neighbor], events, self.sample_slot(state))

    def background(self, state: State) -> Tensor:
        return self.compute_mean_sample(state)

    def compute_mean_sample(self, state: State) -> Tensor:
        """Return the mean of the samples' first word, unpacked to (B,C,H,W)."""
        channels = get_frame_shape(state)[1]
        sums = torch.zeros_like(state["random"]).repeat(1, channels, 1, 1)
        for colour in transpose_bank(state[self.word_keys[0]]).split(1, 1):
            sums = sums + torch.cat(unpack_channels(colour, channels), 1)
        return sums / self.samples


def create_record(excess: Tensor) -> Tensor:
    """Return a record whose slot and payload are 0."""
    return excess.clamp(-255, 255) << 23


def get_excess(records: Tensor) -> Tensor:
    return records >> 23


def get_slot(records: Tensor) -> Tensor:
    return (records >> 16) & 127


def get_payload(records: Tensor) -> Tensor:
    return records & 0xFFFF


def enumerate_slots(bank: Tensor) -> Tensor:
    """Return the slot indices as int32 (N,1), which broadcast against `bank`."""
    return torch.arange(bank.shape[2], dtype=torch.int32, device=bank.device).view(-1, 1)


def transpose_bank(planes: Tensor) -> Tensor:
    """Convert between a frame's layout, (B,N,H,W), and a bank's, (B,H,N,W)."""
    return planes.transpose(1, 2)


def write_slots(bank: Tensor, values: Tensor, start: int) -> Tensor:
    """Return `bank` with `values` from slot `start` on. A kernel writes it in place, and allocates nothing."""
    streams = torch.arange(bank.shape[0], device=bank.device).view(-1, 1, 1)
    rows = torch.arange(bank.shape[1], device=bank.device).view(-1, 1)
    slots = torch.arange(start, start + values.shape[2], device=bank.device)
    indices: list[Tensor | None] = [streams, rows, slots]
    return bank.index_put(indices, values)


def create_bank(planes: list[Tensor]) -> Tensor:
    """Return a bank (B,H,N,W) with one of the N `planes`, (B,1,H,W), in each slot."""
    return torch.cat([transpose_bank(plane) for plane in planes], 2)


def find_smallest(records: Records, count: int) -> list[Tensor]:
    """Return each pixel's `count` smallest distinct records as ascending planes, padded with int32's maximum."""
    minima = [find_minimum(records.groups, records.margin)]
    for _ in range(count - 1):
        larger = [torch.where(group > minima[-1], group, 0x7FFFFFFF) for group in records.groups]
        minima.append(find_minimum(larger, records.margin))
    return [transpose_bank(minimum) for minimum in minima]


def find_minimum(groups: list[Tensor], margin: Tensor) -> Tensor:
    """Return the minimum (B,H,1,W) over the slots of `Records(groups, margin)`."""
    minimum = groups[0].amin(2, keepdim=True)
    for group in groups[1:]:
        minimum = minimum.minimum(only_where(margin >= 0, group, 0x7FFFFFFF).amin(2, keepdim=True))
    return stored(minimum)


def mask_updates(rate: Tensor, changes: State, state: State) -> State:
    """Return `changes` where `rate` is positive, and the entries of `state` elsewhere."""
    is_learning = rate > 0
    return {key: torch.where(is_learning, new, state[key]) for key, new in changes.items()}
