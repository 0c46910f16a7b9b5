"""Local binary similarity patterns: which of 16 neighbors differ from a reference colour.

Colours are packed words (see `packing`). A pattern is two words with eight bits per channel: the inner ring of
eight neighbors, and the outer ring in the same directions at twice the distance. The border is replicated.
"""

from torch import Tensor

from torchbgs.functional.morphology import get_window
from torchbgs.functional.packing import count_bits, pack_constant


def get_neighborhood(colour: Tensor) -> list[Tensor]:
    """Return 17 planes: `colour` itself, its inner ring, then its outer ring."""
    window = get_window(colour, 5)
    return [window[index] for index in [12, 6, 7, 8, 11, 13, 16, 17, 18, 0, 2, 4, 10, 14, 20, 22, 24]]


def compute_lbsp(neighborhood: list[Tensor], reference: Tensor, tolerance: Tensor) -> list[Tensor]:
    """Return the pattern whose bits are set where a neighbor differs from `reference` by more than `tolerance`.

    >>> import torch
    >>> neighborhood = get_neighborhood(torch.tensor([[10, 50]], dtype=torch.int32))
    >>> [format(ring[0, 0], "08b") for ring in compute_lbsp(neighborhood, neighborhood[0], torch.tensor(39))]
    ['10010100', '10010100']
    """
    # Bit 9 of a channel is set once its sum exceeds 511, and the sum never carries into the next channel.
    bias = pack_constant(511) - tolerance
    upper_bias, lower_bias = bias - reference, bias + reference
    rings: list[Tensor] = []
    for neighbors in [neighborhood[1:9], neighborhood[9:]]:
        bits = [((upper_bias + pixel) | (lower_bias - pixel)) & pack_constant(512) for pixel in neighbors]
        ring = bits[0]
        for bit in bits[1:]:
            ring = (ring >> 1) | bit
        rings.append(ring >> 2)
    return rings


def compute_hamming_distance(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Return the number of bits in which two patterns differ, packed by channel."""
    return count_bits(first[0] ^ second[0], first[1] ^ second[1])
