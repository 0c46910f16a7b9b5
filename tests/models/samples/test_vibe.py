import pytest
import torch

from tests.models.samples.helpers import (
    assert_exact_or_upper_bound,
    assert_mask_matches,
    create_state_and_noisy_frame,
    unpack_samples,
)
from torchbgs import Stream, ViBe


@pytest.mark.parametrize("match_count", [1, 2, 3])
@pytest.mark.parametrize("channels", [1, 3])
def test_matches_the_reference_rule(channels, match_count):
    model = ViBe(matches=match_count, threshold=15)
    state, frame = create_state_and_noisy_frame(model, channels)
    distance = (unpack_samples(state, "colours", channels) - frame).abs().sum(1)
    score = model(frame, state)[0]
    assert_mask_matches(score > 0, distance <= 15 * channels, match_count)
    exact = (distance.kthvalue(match_count, 0).values - 15 * channels - 0.5) / (15 * channels / 4)
    assert_exact_or_upper_bound(score[0, 0], exact, 1e-5)


@pytest.mark.parametrize("rate", [0.0, 1.0, 4.0])
def test_two_samples_are_replaced_per_period(rate):
    stream = Stream(ViBe(samples=4, matches=4), compile=False)
    stream(torch.full((1, 200, 200), 100, dtype=torch.uint8))
    stream.learning_rate = rate
    stream(torch.full((1, 200, 200), 101, dtype=torch.uint8))
    assert (stream.state["colours"] == 101).sum().item() / 200**2 == pytest.approx(2 * rate / 16, rel=0.05)


def test_half_of_the_new_samples_come_from_neighbors():
    stream = Stream(ViBe(samples=4, matches=4), compile=False)
    frame = (100 + torch.arange(2000)[:, None] % 3 * 3 + torch.arange(60) % 3).to(torch.uint8)[None]
    stream(torch.full_like(frame, 99))
    stream(frame)
    bank = unpack_samples(stream.state, "colours", 1)
    assert (bank == frame).sum() / (bank != 99).sum() == pytest.approx(0.5, abs=0.05)
