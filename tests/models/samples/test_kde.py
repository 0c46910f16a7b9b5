import math

import pytest
import torch

from tests.models.samples.helpers import (
    assert_exact_or_upper_bound,
    create_state_and_noisy_frame,
    unpack_samples,
)
from torchbgs import KDE, Stream


def test_the_score_is_a_gaussian_log_density():
    state, frame = create_state_and_noisy_frame(KDE(), 1)
    kernel = torch.distributions.Normal(
        unpack_samples(state, "features", 1), 1.04 * state["median_change0"].clamp(min=0.5 / 1.04)
    )
    expected = (math.log(1e-7 * 20) - kernel.log_prob(frame).logsumexp(0, keepdim=True)) / 4
    is_accurate = expected < 0.5
    assert 0.1 < is_accurate.float().mean() < 0.9
    assert_exact_or_upper_bound(KDE()(frame, state)[0][is_accurate], expected[is_accurate], 0.15)


@pytest.mark.parametrize("noise", [1.5, 8])
def test_the_bandwidth_converges_to_the_noise(noise):
    video = 128 + noise * torch.randn(1, 150, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    state = KDE()(video.round().to(torch.uint8))[1]
    assert 1.04 * state["median_change0"].mean() == pytest.approx(noise, rel=0.12)


def test_gradients_are_finite_in_the_kernel_tail():
    scene = torch.full((1, 3, 1, 400), 100 / 255)
    frame = (
        scene + torch.tensor([13, 4, -17]).view(3, 1, 1) / 255 * torch.linspace(0, 2, 400)
    ).requires_grad_()
    KDE()(frame, KDE()(scene)[1])[0].sum().backward()
    assert frame.grad.isfinite().all()
    assert frame.grad.any()


def test_a_shadow_is_background_and_a_static_object_is_absorbed():
    stream, scene = Stream(KDE(patience=5), compile=False), torch.tensor([0.6, 0.5, 0.4]).view(3, 1, 1)
    stream.start_from(scene)
    assert not stream(0.8 * scene)
    assert [stream(0.5 * scene).item() for _ in range(8)] == [True] * 6 + [False] * 2
