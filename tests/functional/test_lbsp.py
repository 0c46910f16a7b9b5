import numpy as np
import torch

from torchbgs.functional.lbsp import compute_hamming_distance, compute_lbsp, get_neighborhood
from torchbgs.functional.packing import pack_channels, unpack_channels

DIRECTIONS = [
    (row_step, column_step)
    for row_step in (-1, 0, 1)
    for column_step in (-1, 0, 1)
    if row_step or column_step
]


def compute_reference_pattern(image, reference, tolerance):
    """Return LBSP by its definition, as bools (16,C,H,W)."""
    padded, (height, width) = np.pad(image, [(0, 0), (2, 2), (2, 2)], "edge"), image.shape[1:]
    corners = [
        (2 + step * row_step, 2 + step * column_step)
        for step in (1, 2)
        for row_step, column_step in DIRECTIONS
    ]
    return np.stack(
        [abs(padded[:, y : y + height, x : x + width] - reference) > tolerance for y, x in corners]
    )


def test_packed_patterns_and_their_distance_follow_the_definition():
    # Clipping makes 0 and 255 common, where a carry between channels would show.
    values = np.random.default_rng(0).integers(-60, 316, (5, 3, 30, 31), dtype=np.int32).clip(0, 255)
    image, *words = (pack_channels(list(torch.from_numpy(channels))) for channels in values)
    first, second = (
        compute_lbsp(get_neighborhood(image), *words[:2]),
        compute_lbsp(get_neighborhood(image), *words[2:]),
    )
    first_expected, second_expected = (
        compute_reference_pattern(*values[[0, 1, 2]]),
        compute_reference_pattern(*values[[0, 3, 4]]),
    )

    bits = [torch.stack(unpack_channels(ring, 3)) >> bit & 1 for ring in first for bit in range(8)]
    assert np.array_equal(torch.stack(bits), first_expected)
    assert np.array_equal(
        torch.stack(unpack_channels(compute_hamming_distance(first, second), 3)),
        (first_expected != second_expected).sum(0),
    )
