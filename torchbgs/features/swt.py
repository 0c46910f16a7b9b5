"""The stationary wavelet transform."""

import torch
from torch import Tensor

from torchbgs.functional.haar import create_haar_filters, decompose_level
from torchbgs.utils.settings import Configurable, Setting


class HaarSWT(Configurable):
    """The undecimated Haar transform, for images of any size.

    Each level has the bands LL, LH, HL and HH, and is a 2x2 convolution of the previous LL, with its taps
    `2 ** level` apart (from level 0) and the border replicated. Every band is centred half a pixel below
    and to the right of its index, so that coarse levels do not shift.

    Away from the border, level `j` (from 1) is `pywt.swt2`'s (cA, cH, cV, cD) divided by `2 ** j` and shifted
    `2 ** (j - 1) - 1` pixels down and to the right.

    Args:
        levels: the number of levels, from 1 to 10.

    Raises:
        ValueError: if `levels` is out of range.

    >>> HaarSWT(levels=3)(torch.rand(2, 1, 5, 7)).shape
    torch.Size([2, 1, 3, 4, 5, 7])
    """

    taps: Tensor

    SETTINGS = {
        "levels": Setting(int, 1, 10, structural=True),
    }

    def __init__(self, levels: int = 6) -> None:
        super().__init__()
        self.levels = levels
        self.register_buffer("taps", create_haar_filters())

    def forward(self, image: Tensor) -> Tensor:
        """Transform an image.

        Args:
            image: floats (...,H,W).

        Returns:
            The bands, (...,levels,4,H,W).
        """
        return torch.stack(self.compute_bands(image, 1), -3).unflatten(-3, [self.levels, 4])

    def compute_bands(self, image: Tensor, stride: int) -> list[Tensor]:
        """Return all bands in one list, subsampled by `stride`, which is a power of two."""
        bands: list[Tensor] = []
        dilation = 1
        for _ in range(self.levels):
            # All remaining taps lie on the subsampled grid, so the image itself can be subsampled.
            if stride > 1 and dilation == 2 * stride:
                image, dilation, stride = image[..., ::stride, ::stride], 2, 1
            level = decompose_level(image, dilation, self.taps)
            bands += level if stride == 1 else [band[..., ::stride, ::stride] for band in level]
            image, dilation = level[0], 2 * dilation
        return bands
