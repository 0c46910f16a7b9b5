"""Reference implementations and assertions for the sample-based models."""

import torch

from tests.model_factories import create_clips
from torchbgs.functional.packing import unpack_channels


def unpack_samples(state, name, channels):
    """Return the first stream's bank as (N,C,H,W)."""
    return torch.stack(unpack_channels(state[name][0].transpose(0, 1), channels), 1)


def create_state_and_noisy_frame(model, channels):
    """Return a state, and a frame (1,C,H,W) with a noise ramp, so that only some of its pixels match."""
    video = create_clips(batch=1, frames=12, channels=channels)
    noise_ramp = torch.linspace(0, 40, video.shape[-1])
    noise = noise_ramp * torch.randn(video[:, 0].shape, generator=torch.Generator().manual_seed(1))
    return model(video[:, :6])[1], (video[:, 0] + noise).clamp(0, 255).to(torch.uint8)


def compute_reference_pattern(frame, reference, fraction):
    """Return LBSP as bools (16,...), with a tolerance of `fraction * reference`."""
    padded = torch.nn.functional.pad(frame.float(), [2] * 4, "replicate")
    offsets = [
        (y * distance, x * distance) for distance in (1, 2) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x
    ]
    height, width = frame.shape[-2:]
    neighbors = torch.stack([padded.narrow(-2, 2 + y, height).narrow(-1, 2 + x, width) for y, x in offsets])
    return (neighbors - reference).abs() > (fraction * reference.double() + 0.5).floor()


def unpack_patterns(state, channels):
    rings = [unpack_samples(state, name, channels) for name in ("inner_rings", "outer_rings")]
    return torch.stack([ring >> bit & 1 for ring in rings for bit in range(8)]).bool()


def assert_mask_matches(mask, matching, match_count=2):
    expected = matching.sum(0) < match_count
    assert 0.05 < expected.float().mean() < 0.95
    # An exact half may round either way in LBSP's tolerance.
    assert (mask[0, 0] != expected).float().mean() < 0.002


def assert_exact_or_upper_bound(score, exact, tolerance):
    """A search may exit early only at a score below -1, which is then an upper bound."""
    exited_early = score < -1
    assert 0 < exited_early.float().mean() < 1
    assert (score >= exact - tolerance).all()
    torch.testing.assert_close(score[~exited_early], exact[~exited_early], atol=tolerance, rtol=0)
