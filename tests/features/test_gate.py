import pytest
import torch
from kornia import metrics

from torchbgs import PSNRGate
from torchbgs.functional.psnr import normalize_min_max, psnr

GENERATOR = torch.Generator().manual_seed(0)
GREY = normalize_min_max(torch.rand(2, 1, 20, 24, generator=GENERATOR))
NOISE = torch.randn(2, 5, 20, 24, generator=GENERATOR)


def test_psnr_matches_kornia():
    image = GREY[0, 0]
    torch.testing.assert_close(psnr(image, image.flip(0)), metrics.psnr(image, image.flip(0), 1.0))


@pytest.mark.parametrize("metric", ["psnr", "ssim"])
def test_each_stream_selects_its_least_noisy_channels_at_any_scale(metric):
    noise_scales = torch.tensor([[1, 0.1, 2, 0.01, 3], [0.01, 2, 3, 1, 0.1]])[:, :, None, None]
    features = 7 * (GREY + noise_scales * NOISE) - 3
    merged, chosen = PSNRGate(metric=metric)(features, GREY)
    assert chosen.tolist() == [[3, 1], [0, 4]]
    torch.testing.assert_close(merged[0, 0], normalize_min_max(features[0, 3] + features[0, 1]))
    assert PSNRGate()(NOISE, GREY, chosen)[1] is chosen


@pytest.mark.parametrize("metric", ["psnr", "ssim"])
@pytest.mark.parametrize("image", [GREY, torch.zeros(2, 1, 3, 2)], ids=["identical", "flat"])
def test_degenerate_images_give_no_nan(metric, image):
    merged, chosen = PSNRGate(metric=metric)(image.repeat(1, 4, 1, 1), image)
    assert merged.isfinite().all()
    assert chosen.tolist() == [[0, 1]] * 2
