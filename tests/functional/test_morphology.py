import cv2
import numpy as np
import pytest
import torch

from torchbgs.functional import morphology

OPERATIONS = {"dilate": cv2.MORPH_DILATE, "erode": cv2.MORPH_ERODE}


@pytest.fixture(params=[(23, 31), (2, 3)])
def mask(request):
    return torch.rand(request.param, generator=torch.Generator().manual_seed(0)) > 0.5


@pytest.mark.parametrize("size", [1, 3, 7])
@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_matches_cv2_morphology_ex(mask, name, size, dtype):
    expected = cv2.morphologyEx(mask.byte().numpy(), OPERATIONS[name], np.ones((size, size), np.uint8))
    assert np.array_equal(getattr(morphology, name)(mask.to(dtype), size), expected)


@pytest.mark.parametrize("size", [3, 9])
def test_median_matches_cv2_median_blur(mask, size):
    assert np.array_equal(morphology.median(mask, size), cv2.medianBlur(mask.byte().numpy(), size))


def test_apply_mask_sign_matches_the_mask_and_is_monotonic():
    score = torch.linspace(-50, 50, 101)
    for expected in (True, False):
        signed = morphology.apply_mask_sign(score, torch.tensor(expected))
        assert ((signed > 0) == expected).all()
        assert (signed.diff() > 0).all()


@pytest.mark.parametrize("dilations", [[1], [1, 3], [1, 3, 4]])
def test_dilate_valid_equals_max_pool2d(dilations):
    image = torch.rand(2, 1, 23, 31, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.max_pool2d(image, 2 * sum(dilations) + 1, stride=1)
    assert torch.equal(morphology.dilate_valid(image, dilations), expected)


def test_blur_valid_equals_avg_pool2d():
    image = torch.rand(2, 1, 23, 31, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.avg_pool2d(image, 9, stride=1)
    torch.testing.assert_close(morphology.blur_valid(image, [1, 3]), expected)
