import pytest
import torch

from torchbgs.functional.random import (
    gather_gaussian_neighbor,
    gather_neighbor,
    gather_self_or_neighbor,
    pixel_keys,
    sample_separable_uniform,
    uniform,
)

KEYS = pixel_keys(torch.empty(1, 1, 200, 200), seed=0)


def test_separable_draws_are_uniform_and_uncorrelated():
    frames = torch.cat(
        [sample_separable_uniform(KEYS[..., :3, :3], torch.tensor(time), 0) for time in range(4000)]
    )
    draws = torch.cat([frames, frames.roll(1, 0)], 1).flatten(1).T
    assert 0 <= draws.min() <= draws.max() < 1
    assert all((pixel.histc(4, 0, 1) / 1000 - 1).abs().max() < 0.1 for pixel in draws)
    assert (draws.corrcoef() - torch.eye(18)).abs().max() < 0.06


def test_draws_are_uniform_and_uncorrelated():
    draws = [uniform(KEYS, torch.tensor(time), draw) for time, draw in [(1, 0), (1, 1), (2, 0), (-1, 0)]]
    draws += [uniform(pixel_keys(KEYS, 1), torch.tensor(1), 0), draws[0].roll(1, 2), draws[0].roll(1, 3)]
    draws = torch.cat(draws).flatten(1)
    assert 0 < draws.min() <= draws.max() < 1
    assert (draws[0].histc(20, 0, 1) / 2000 - 1).abs().max() < 0.1
    assert (draws.corrcoef() - torch.eye(7)).abs().max() < 0.02


def measure_offset_frequencies(gather):
    """Return the 7x7 relative frequencies of the offsets that an interior column gathers over 100 frames."""
    rows, columns = torch.meshgrid(torch.arange(200), torch.arange(200), indexing="ij")
    counts = torch.zeros(49)
    for time in range(100):
        row, column = gather([rows[None, None], columns[None, None]], KEYS, torch.tensor(time))
        counts += (7 * (row - rows + 3) + column - columns + 3)[0, 0, 3:-3, 100].bincount(minlength=49)
    return (counts / counts.sum()).view(7, 7)


@pytest.mark.parametrize("radius", [1, 2])
def test_every_neighbor_is_equally_likely(radius):
    expected = torch.zeros(7, 7)
    expected[3 - radius : 4 + radius, 3 - radius : 4 + radius] = 1
    expected[3, 3] = 0
    frequencies = measure_offset_frequencies(lambda *arguments: gather_neighbor(*arguments, 0, radius))
    torch.testing.assert_close(frequencies, expected / expected.sum(), rtol=0.15, atol=0)


def test_a_pixel_gathers_itself_with_probability_one_half():
    expected = torch.zeros(7, 7)
    expected[2:5, 2:5] = 1 / 16
    expected[3, 3] = 1 / 2
    frequencies = measure_offset_frequencies(
        lambda planes, *rest: [gather_self_or_neighbor(plane, *rest, -1) for plane in planes]
    )
    torch.testing.assert_close(frequencies, expected, rtol=0.15, atol=0)
    is_filled = gather_self_or_neighbor(torch.ones_like(KEYS), KEYS, torch.tensor(0), -1) == -1
    assert is_filled.any()
    assert not is_filled[..., 1:-1].any()


def test_nearby_pixels_have_gaussian_weights():
    weights = (-torch.arange(-3, 4).square() / 8).exp()
    expected = weights.outer(weights) / weights.sum().square()
    torch.testing.assert_close(
        measure_offset_frequencies(gather_gaussian_neighbor), expected, rtol=0.1, atol=0.002
    )
