import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from torchbgs.io.masks import write_mask


@pytest.mark.parametrize("size", [(1, 1), (31, 45), (300, 401)])
def test_opencv_and_pillow_read_0_and_255(tmp_path, size):
    mask = (torch.rand(size, generator=torch.Generator().manual_seed(0)) < 0.3).T
    write_mask(tmp_path / "a.png", mask[None])
    expected = mask.byte().numpy() * 255
    np.testing.assert_array_equal(
        cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_UNCHANGED), expected, strict=True
    )
    np.testing.assert_array_equal(np.array(Image.open(tmp_path / "a.png")), expected, strict=True)
