import pytest
import pywt
import torch
from torch.nn.functional import conv2d, pad

from torchbgs import HaarSWT


def create_noise(*shape):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_matches_pywt_swt2_up_to_scale_shift_and_border():
    image = create_noise(64, 96)
    actual = HaarSWT(4)(image)
    for level, (approximation, details) in enumerate(reversed(pywt.swt2(image.numpy(), "haar", 4)), 1):
        reference = torch.stack([torch.from_numpy(band) for band in (approximation, *details)]) / 2**level
        shift = 2 ** (level - 1) - 1
        expected = reference.roll((shift, shift), (1, 2))
        torch.testing.assert_close(actual[level - 1, :, 8:-8, 8:-8], expected[:, 8:-8, 8:-8])


def test_equals_dilated_conv2d_at_an_odd_size():
    swt, image = HaarSWT(6).double(), create_noise(2, 1, 21, 13)
    kernels = torch.stack(
        [torch.outer(vertical, horizontal) for horizontal in swt.taps for vertical in swt.taps]
    )[:, None]
    for level, bands in enumerate(swt(image)[:, 0].unbind(1)):
        dilation = 2**level
        margins = [dilation // 2, dilation - dilation // 2] * 2
        expected = conv2d(pad(image, margins, mode="replicate"), kernels, dilation=dilation)
        torch.testing.assert_close(bands, expected)
        image = expected[:, :1]


def test_every_level_has_the_same_centre():
    image = torch.zeros(129, 129)
    image[64, 64] = 1
    centres = (HaarSWT(6)(image)[:, 0].sum(1) * torch.arange(129)).sum(1)
    assert centres.tolist() == [63.5] * 6


@pytest.mark.parametrize("stride", [2, 4])
def test_a_stride_only_subsamples(stride):
    swt, image = HaarSWT(5), create_noise(71, 83)
    full_resolution = swt(image).flatten(0, 1)[:, ::stride, ::stride]
    torch.testing.assert_close(
        torch.stack(swt.compute_bands(image, stride))[:, :-8, :-8], full_resolution[:, :-8, :-8]
    )


def test_gradcheck():
    assert torch.autograd.gradcheck(HaarSWT(2), create_noise(4, 5).requires_grad_())
