import cv2
import numpy as np
import pytest
import torch

from tests.model_factories import create_clips
from torchbgs import FWFC, GMM, HaarSWT
from torchbgs.functional.band_statistics import estimate_noise


def create_camouflaged_clip(frame_count, entry_frame=40, seed=0):
    """Return a noisy low-contrast texture with a static square of another from `entry_frame` on, and its mask."""
    generator = torch.Generator().manual_seed(seed)
    background, foreground = torch.nn.functional.interpolate(
        3 * torch.randn(2, 1, 16, 16, generator=generator), (64, 64)
    )
    video = (128 + background).repeat(1, frame_count, 1, 1, 1)
    truth = torch.zeros(1, 64, 64, dtype=torch.bool)
    truth[:, 16:48, 16:48] = True
    video[:, entry_frame:] = torch.where(truth, 128 + foreground, video[:, entry_frame:])
    return (video + 1.5 * torch.randn(video.shape, generator=generator)).round().to(torch.uint8), truth


def compute_f_measure(score, truth):
    mask = score[0, -1] > 0
    return 2 * (mask & truth).sum() / (mask.sum() + truth.sum())


@pytest.mark.parametrize("factory", [FWFC, FWFC.paper])
def test_detects_an_object_that_gmm_misses(factory):
    video, truth = create_camouflaged_clip(42)
    assert compute_f_measure(GMM()(video)[0], truth) < 0.4
    assert compute_f_measure(factory()(video)[0], truth) > 0.7


def test_the_default_keeps_a_static_object():
    video, truth = create_camouflaged_clip(300, entry_frame=100)
    assert compute_f_measure(FWFC()(video)[0], truth) > 0.8
    assert compute_f_measure(FWFC(masked_rate=1)(video)[0], truth) < 0.2


def test_a_fade_from_black_is_learned():
    video = create_clips(batch=1, frames=240)[:, :120]
    fade = (torch.arange(120) / 25).clamp(max=1).view(-1, 1, 1, 1)
    assert not (FWFC()((video * fade).byte())[0][:, -1] > 0).any()


def test_colour_detects_an_object_of_equal_brightness():
    video, truth = create_camouflaged_clip(42, entry_frame=99)
    video = video.repeat(1, 1, 3, 1, 1)
    video[:, -1, 0] += 20 * truth[0].byte()
    video[:, -1, 1] -= 10 * truth[0].byte()
    assert compute_f_measure(FWFC()(video)[0], truth) < 0.1
    assert compute_f_measure(FWFC(colour=True)(video)[0], truth) > 0.8


def test_evidence_is_high_only_on_the_object():
    (video, truth), model = create_camouflaged_clip(41), FWFC(stride=1)
    evidence = model.evidence(video[:, -1], model(video[:, :-1])[1])
    assert evidence.shape == (1, 1, 5, 4, 64, 64)
    assert evidence[..., truth[0]].mean() > 1 > evidence[..., :8, :].mean()


def test_the_noise_estimate_ignores_edges():
    image = 100.0 * torch.ones(1, 1, 90, 90).tril(9) + 3 * torch.randn(
        90, 90, generator=torch.Generator().manual_seed(0)
    )
    assert estimate_noise(HaarSWT(1)(image)[:, :, 0, 3]).item() == pytest.approx(3, rel=0.1)


def test_given_statistics_replace_the_measured_ones():
    model = FWFC.paper(levels=1, noise=2, deviations=[50, 5, 4, 2])
    weights = model(create_clips()[:, 0])[1]["noise_weight"]
    torch.testing.assert_close(weights.view(2, 4), torch.tensor([[0.98, 0.8, 0.75, 0.5]] * 2))


def test_the_merged_morphology_equals_the_papers_steps_in_cv2():
    def apply_morphology(mask, operation, size):
        return cv2.morphologyEx(mask, operation, np.ones((size, size), np.uint8))

    score = torch.randn(60, 70, generator=torch.Generator().manual_seed(0)) - 2
    mask = (score > 0).byte().numpy()
    mask |= apply_morphology(apply_morphology(mask, cv2.MORPH_CLOSE, 9), cv2.MORPH_ERODE, 3)
    for operation in (cv2.MORPH_CLOSE, cv2.MORPH_OPEN, cv2.MORPH_ERODE):
        mask = apply_morphology(mask, operation, 3)
    assert mask.any()
    assert np.array_equal(FWFC.paper().cleaned(score) > 0, mask)


def test_the_fitted_decision_keeps_an_object_that_differs_only_in_faint_texture():
    video, truth = create_camouflaged_clip(42)
    plate = video[:, :40].float().mean(1, keepdim=True)
    noise = 1.5 * torch.randn(video[:, 40:].shape, generator=torch.Generator().manual_seed(1))
    video[:, 40:] = (plate.lerp(video[:, 40:].float(), 0.4) + noise).round().byte()
    assert (
        compute_f_measure(FWFC()(video)[0], truth)
        > 0.8
        > compute_f_measure(FWFC(correlation=0.6)(video)[0], truth)
    )
