"""The colour and texture bands of the difference between a frame and its background."""

from typing import NamedTuple

from torch import Tensor

from torchbgs.functional.frames import compute_luma, to_grey
from torchbgs.functional.morphology import blur_valid
from torchbgs.functional.padding import crop_border, pad_replicate
from torchbgs.functional.reductions import concatenate_channels
from torchbgs.models.band_fusion.cells import compute_cell_means
from torchbgs.models.band_fusion.pooling import compute_gradients


class Comparison(NamedTuple):
    """All fields have one value for each 2x2 cell, in grey levels.

    Attributes:
        colours: Y, Cr and Cb of the frame and of its residual, (B,2,3,...), with a margin of 8.
        observed, expected: Y of the frame and of the background, with a margin of 8.
        bands: the residual's Y, Cr, Cb, Y over 3x3 cells, Y's two gradients, and the two Haar details
            within a cell. Each is scaled to have about the noise variance of Y.
        pixels: the residual's Y at each cell's four pixels, (B,4,1,h,w).
    """

    colours: Tensor
    observed: Tensor
    expected: Tensor
    bands: Tensor
    pixels: Tensor


def compare_images(corners: Tensor, background: Tensor) -> Comparison:
    """Compare two images from `split_cells`."""
    residual = corners - background
    padded = pad_replicate(
        concatenate_channels(compute_cell_colours(corners) + compute_cell_colours(residual)), 8
    )
    observed, luma_residual = padded[:, 0:1], padded[:, 3:4]
    cropped = crop_border(luma_residual, 7)
    top_left, top_right, bottom_left, bottom_right = [to_grey(corner) for corner in residual.unbind(1)]
    bands = [crop_border(padded[:, 3:], 8), 2 * blur_valid(cropped, [1])]
    bands += [0.7 * gradient for gradient in compute_gradients(cropped, 1)]
    bands += [
        0.25 * (top_left + top_right - bottom_left - bottom_right),
        0.25 * (top_left - top_right + bottom_left - bottom_right),
    ]
    return Comparison(
        padded.unflatten(1, [2, 3]),
        observed,
        observed - luma_residual,
        concatenate_channels(bands),
        concatenate_channels([top_left, top_right, bottom_left, bottom_right])[:, :, None],
    )


def compute_cell_colours(corners: Tensor) -> list[Tensor]:
    """Return Y, Cr and Cb. Grey has zero chroma, so it scores as its RGB copy does."""
    means = compute_cell_means(corners)
    luma = compute_luma(means)
    if len(means) == 1:
        return [luma, 0 * luma, 0 * luma]
    return [luma, 1.426 * (means[0] - luma), 1.128 * (means[2] - luma)]


def compute_texture(luma: Tensor) -> Tensor:
    """Return the squared gradient magnitude, which consumes a margin of 1."""
    vertical, horizontal = compute_gradients(luma, 1)
    return 0.25 * (vertical.square() + horizontal.square())
