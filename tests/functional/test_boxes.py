import cv2
import pytest
import torch

from torchbgs.functional.boxes import mask_to_boxes


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (40, 1), (37, 53), (120, 160)])
@pytest.mark.parametrize("density", [0, 0.05, 0.3, 0.42, 0.6, 1])
@pytest.mark.parametrize("min_area", [0, 4])
def test_matches_opencv(size, density, min_area):
    mask = torch.rand(size, generator=torch.Generator().manual_seed(0)) < density
    stats = cv2.connectedComponentsWithStats(mask.byte().numpy(), connectivity=8)[2][1:].tolist()
    expected = [([x, y, x + w, y + h], area) for x, y, w, h, area in stats if area >= min_area]
    boxes, areas = mask_to_boxes(mask[None], min_area)
    assert boxes.shape == (len(expected), 4)
    assert sorted(zip(boxes.tolist(), areas.tolist())) == sorted(expected)


@pytest.mark.parametrize("mask", [torch.zeros(4, 4), torch.zeros(2, 4, 4).bool(), torch.zeros(4).bool()])
def test_rejects_other_dtypes_and_shapes(mask):
    with pytest.raises(ValueError, match="mask must be bool"):
        mask_to_boxes(mask)
