import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from torchbgs.pipeline.roi import read_roi

REGION = np.zeros((48, 64), bool)
REGION[16:32, 8:32] = True
SCENE = (np.linspace(0, 200, 64)[:, None] + np.random.default_rng(0).integers(0, 20, (48, 64, 3))).astype(
    np.uint8
)
SKY = SCENE.copy()
SKY[:8] = 255


def paint(scene, color=255):
    return np.where(REGION[..., None], color, scene).astype(np.uint8)


def read_region(tmp_path, pixels, scene=SCENE, name="roi.png"):
    Image.fromarray(pixels).save(tmp_path / name, quality=90)
    return read_roi(tmp_path / name, torch.from_numpy(scene).permute(2, 0, 1))[0].numpy()


@pytest.mark.parametrize(
    "pixels",
    [
        REGION,
        REGION.astype(np.uint8),
        REGION * np.uint16(65535),
        paint(0 * SCENE, [200, 0, 0]),
        paint(0 * SCENE + 140),
        paint(SCENE),
        paint(SCENE // 8),
        paint(SCENE // 4 + 180),
        np.dstack([0 * SCENE + 255, REGION * np.uint8(255)]),
        np.dstack([SCENE, REGION * np.uint8(255)]),
    ],
)
@pytest.mark.parametrize("scene", [SCENE, SKY])
def test_masks_paint_and_cutouts(tmp_path, pixels, scene):
    np.testing.assert_array_equal(read_region(tmp_path, pixels, scene), REGION)


@pytest.mark.parametrize("scene", [SCENE, SKY, 0 * SCENE])
@pytest.mark.parametrize("name", ["roi.png", "roi.jpg"])
def test_white_parts_of_the_scene_are_not_paint(tmp_path, scene, name):
    assert (read_region(tmp_path, paint(scene), scene, name) != REGION).sum() <= 4


def test_feathered_mask_splits_at_half(tmp_path):
    soft = np.array(Image.fromarray(REGION * np.uint8(255)).filter(ImageFilter.GaussianBlur(3)))
    np.testing.assert_array_equal(read_region(tmp_path, soft), soft > soft.max() // 2)


@pytest.mark.parametrize("pixels", [SKY, paint(SKY, [255, 0, 0]), paint(SKY, 0), 0 * SKY])
def test_picture_without_white_paint_is_rejected(tmp_path, pixels):
    with pytest.raises(ValueError, match="white"):
        read_region(tmp_path, pixels, SKY)
