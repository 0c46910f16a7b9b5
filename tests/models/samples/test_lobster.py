import pytest

from tests.models.samples.helpers import (
    assert_mask_matches,
    compute_reference_pattern,
    create_state_and_noisy_frame,
    unpack_patterns,
    unpack_samples,
)
from torchbgs import LOBSTER


@pytest.mark.parametrize("channels", [1, 3])
def test_matches_the_reference_rule(channels):
    model = LOBSTER(median_size=1)
    state, frame = create_state_and_noisy_frame(model, channels)
    colours = unpack_samples(state, "colours", channels)
    levels = (colours - frame).abs()
    bits = (
        compute_reference_pattern(frame, colours, 0.365 if channels == 3 else 0.1825)
        ^ unpack_patterns(state, channels)
    ).sum(0)
    if channels == 1:
        matching = ((levels <= 15) & (bits <= 4))[:, 0]
    else:
        matching = ((levels <= 45) & (bits <= 6)).all(1) & (levels.sum(1) <= 90) & (bits.sum(1) <= 12)
    assert_mask_matches(model(frame, state)[0] > 0, matching)
