"""Regions of interest from image files and coordinates."""

import os

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from torchbgs.functional.boxes import mask_to_boxes
from torchbgs.io.images import convert_alpha, convert_image, open_image
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.regions import parse_regions

WHITE, JPEG_WHITE = 0.99, 0.92  # the darkest channel of paint, as a fraction of full scale
HIGHLIGHT = 0.9  # likewise, of the scene's own white areas


def _get_whiteness(image: Tensor) -> Tensor:
    return image.int().amin(0, keepdim=True) / torch.iinfo(image.dtype).max


def _is_two_level(levels: Tensor) -> bool:
    """Return whether most `levels` are at their minimum or maximum, as in a drawn mask."""
    low, high = int(levels.min()), int(levels.max())
    tolerance = (high - low) // 20
    extreme_fraction = float(((levels <= low + tolerance) | (levels >= high - tolerance)).float().mean())
    is_feathered = all((4 * levels.diff(dim=dim).abs() <= high - low).all() for dim in (1, 2))
    return extreme_fraction >= (0.5 if is_feathered else 0.9)


def _remove_highlights(white: Tensor, highlights: Tensor) -> Tensor:
    """Remove the components of `white` that are white in the scene itself, such as the sky or a lamp."""
    painted = white.clone()
    for left, top, right, bottom in mask_to_boxes(white)[0].tolist():
        box = slice(None), slice(top, bottom), slice(left, right)
        if highlights[box][white[box]].float().mean() >= 0.9:
            painted[box] &= ~highlights[box]
    return painted


def read_roi(path: str | os.PathLike[str], frame: Tensor | None = None) -> Tensor:
    """Read a region of interest.

    Args:
        path: a mask that is bright and opaque in the region; a video frame on which the region is painted
            white; or a video frame that is transparent outside the region.
        frame: a frame of the video, (C, H, W), whose own white areas are not taken for paint.

    Returns:
        The region as bool (1, H, W).

    Raises:
        ValueError: if the image marks no region, marks it ambiguously, or differs from `frame` in size.
    """
    with open_image(path) as image:
        alpha = convert_alpha(image)
    with open_image(path) as image:
        pixels, is_jpeg = convert_image(image), image.format in ("JPEG", "MPO")
    if frame is not None and frame.shape[1:] != pixels.shape[1:]:
        raise ValueError(
            f"the region of interest is {pixels.shape[2]}x{pixels.shape[1]}, the frames "
            f"{frame.shape[2]}x{frame.shape[1]}: their sizes must be equal"
        )
    levels = pixels.int().amax(0, keepdim=True)
    opaque = torch.ones_like(levels, dtype=torch.bool) if alpha is None else alpha > 127
    levels *= opaque  # editors leave any colour under transparent pixels
    if not levels.any():
        raise ValueError(f"the region of interest {path} is all black: paint the region white")
    if _is_two_level(levels):
        return levels > (levels.min() + levels.max()) // 2 if levels.min() < levels.max() else opaque
    if not opaque.all():
        return opaque
    painted = _get_whiteness(pixels) >= (JPEG_WHITE if is_jpeg else WHITE)
    if is_jpeg:  # a majority filter removes ringing
        painted = avg_pool2d(painted.float(), 3, 1, 1, count_include_pad=False) > 0.4
    highlights = torch.zeros_like(painted) if frame is None else _get_whiteness(frame) >= HIGHLIGHT
    painted = _remove_highlights(painted, highlights)
    if not painted.any() or highlights[painted].float().mean() > 0.25:
        raise ValueError(
            f"the region of interest {path} is a picture with no distinct white paint: "
            "pass --roi an image that is white in the region and black elsewhere"
        )
    return painted


def create_roi(options: SegmentOptions, frame: Tensor) -> Tensor | None:
    """Combine `roi`, `regions` and `exclude` into a bool (1, H, W) for `frame`, or None if none is set.

    Raises:
        ValueError: if a region lies outside the frame, or no pixel remains.
    """
    if not (options.roi or options.regions or options.exclude):
        return None
    size = frame.shape[1:]
    roi = read_roi(options.roi, frame)[0].numpy() if options.roi else np.ones(size, bool)
    if options.regions:
        roi &= np.any([region.rasterize(size) for region in parse_regions(options.regions)], axis=0)
    for region in parse_regions(options.exclude):
        roi &= ~region.rasterize(size)
    if not roi.any():
        raise ValueError("roi, regions and exclude together leave no pixel in which to detect")
    return torch.from_numpy(roi)[None]
