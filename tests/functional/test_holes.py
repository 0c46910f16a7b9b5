import cv2
import numpy as np
import pytest
import torch

from torchbgs.functional.holes import find_holes


def find_holes_with_opencv(mask):
    """Return the zeros that `cv2.floodFill` does not reach from the border."""
    canvas = np.pad(mask.numpy(), 1)
    cv2.floodFill(canvas, None, (0, 0), 1, flags=4)
    return torch.from_numpy(1 - canvas[1:-1, 1:-1])


@pytest.mark.parametrize("density", [0, 0.1, 0.4, 0.6, 1])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (3, 3), (40, 57)])
def test_matches_opencv(density, size):
    masks = (torch.rand(3, 1, *size, generator=torch.Generator().manual_seed(0)) < density).to(torch.uint8)
    assert torch.equal(
        find_holes(masks)[:, 0], torch.stack([find_holes_with_opencv(mask[0]) for mask in masks])
    )


def test_a_serpentine_region_is_a_hole_only_if_enclosed():
    mask = torch.ones(201, 21, dtype=torch.bool)
    mask[1::2, 1:-1] = mask[2:-1:4, 1] = mask[4:-1:4, -2] = False
    assert torch.equal(find_holes(mask), ~mask)
    mask[-1, 5] = False
    assert not find_holes(mask).any()
