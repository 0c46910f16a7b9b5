import pytest
import torch

from tests.models.samples.helpers import (
    assert_mask_matches,
    compute_reference_pattern,
    create_state_and_noisy_frame,
    unpack_patterns,
    unpack_samples,
)
from torchbgs import Stream, SuBSENSE


@pytest.mark.parametrize("channels", [1, 3])
def test_matches_the_reference_rule(channels):
    model, fraction = SuBSENSE(), 0.333 if channels == 3 else 0.111
    state, frame = create_state_and_noisy_frame(model, channels)
    state["tolerance_shift"].zero_()
    state["factor"][..., :12, :], state["unstable"][..., ::2, :] = 1.6, 1
    colours, patterns = unpack_samples(state, "colours", channels), unpack_patterns(state, channels)
    bits = (
        sum(
            (compute_reference_pattern(frame, centre, fraction) ^ patterns).sum(0)
            for centre in (frame, colours)
        )
        // 2
    )
    levels = ((colours - frame).abs() + 15 * (bits // (2 if channels == 3 else 4))).clamp(max=255)
    factor, unstable = state["factor"][0, 0], state["unstable"][0, 0]
    max_levels = channels * (30 * factor - 6 * (1 - unstable)).floor()
    max_bits = channels * (2 ** (factor + 0.5).floor() + 3 + 3 * unstable)
    matching = (levels <= max_levels // 2).all(1) & (levels.sum(1) <= max_levels) & (bits.sum(1) <= max_bits)
    assert_mask_matches(model(frame, state)[1]["raw"] > 0, matching)


def test_a_hollow_object_is_filled():
    stream, frame = Stream(SuBSENSE(), compile=False), torch.full((3, 60, 60), 60, dtype=torch.uint8)
    stream(frame)
    frame[:, 10:50, 10:50] = 220
    frame[:, 13:47, 13:47] = 60
    assert stream(frame)[0, 14:46, 14:46].all()


def test_thresholds_rise_where_pixels_flicker():
    video = torch.full((1, 80, 1, 24, 48), 120.0)
    generator = torch.Generator().manual_seed(0)
    video[..., :20] += 25 * torch.randn(1, 80, 1, 24, 20, generator=generator)
    score, state = SuBSENSE()(video.clamp(0, 255).to(torch.uint8))
    assert state["factor"][..., :16].mean() > 1.3
    assert state["factor"][..., 30:].max() < 1.1
    assert (score[:, -1] > 0).float().mean() < 0.02


@pytest.mark.parametrize(("width", "resets"), [(320, True), (319, False)])
def test_a_light_switch_resets_frames_of_at_least_320x240(width, resets):
    stream = Stream(SuBSENSE(samples=4, history=8), compile=False)
    stream.start_from(torch.full((1, 240, width), 0.2))
    stream(torch.full((1, 240, width), 0.8))
    assert (stream.state["period"] == 1).all() == resets
    assert stream(torch.full((1, 16, 1, 240, width), 0.8))[0, -1].float().mean() == pytest.approx(
        int(not resets), abs=0.01
    )
