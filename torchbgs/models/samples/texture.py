"""The base of the methods whose samples include an LBSP pattern."""

import torch
from torch import Tensor

from torchbgs.functional.lbsp import get_neighborhood
from torchbgs.functional.packing import pack_channels, quantize_channels
from torchbgs.functional.random import gather_gaussian_neighbor, pixel_keys
from torchbgs.functional.scalars import truncate
from torchbgs.models.base import State
from torchbgs.models.samples.bank import SampleModel, create_bank


class TextureModel(SampleModel):
    """A sample is a colour and the LBSP pattern that has this colour as its reference."""

    def __init__(self, samples: int, matches: int, similarity: float, seed: int) -> None:
        super().__init__(["colours", "inner_rings", "outer_rings"], samples, seed, matches)
        self.similarity = similarity

    def initialize_bank(self, frame: Tensor, sample: list[Tensor]) -> State:
        """Return a bank in which every slot holds the `sample` of a random nearby pixel."""
        keys = pixel_keys(frame, self.seed)
        slots = [
            gather_gaussian_neighbor(sample, keys, torch.tensor(-1 - slot)) for slot in range(self.samples)
        ]
        state = {
            name: create_bank([slot[word] for slot in slots]) for word, name in enumerate(self.word_keys)
        }
        state["random"], state["verdicts"] = keys, torch.zeros_like(state["colours"])
        return state


def pack_neighborhood(frame: Tensor) -> list[Tensor]:
    """Return the packed colours of each pixel of `frame` and of its 16 LBSP neighbors."""
    return get_neighborhood(pack_channels(quantize_channels(frame)))


def to_fixed_point(value: float) -> int:
    """Return `value` with 16 fractional bits."""
    return truncate(65536 * value + 0.5)
