import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from torchbgs.io.ground_truth import detect_encoding, read_ground_truth

MASK = np.zeros((20, 30), np.uint8)
MASK[4:16, 8:24] = 1


def create_palette_image(colours):
    image = Image.fromarray(MASK).convert("P")
    image.putpalette(colours)
    return image


def read_pixels(tmp_path, image, encoding="auto", name="gt.png"):
    image.save(tmp_path / name)
    return read_ground_truth(tmp_path / name, detect_encoding([tmp_path / name], encoding))[0].numpy()


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(MASK),
        Image.fromarray(MASK * 255),
        Image.fromarray(MASK * 37),
        Image.fromarray(MASK > 0),
        Image.fromarray(MASK * np.uint16(65535)),
        Image.fromarray(MASK * 255).convert("RGBA"),
        create_palette_image([0, 0, 0, 255, 255, 255]),
        create_palette_image([0, 0, 0, 128, 0, 0]),
        create_palette_image([68, 1, 84, 253, 231, 37]),  # matplotlib's imsave
    ],
)
def test_binary_mask_encodings(tmp_path, image):
    np.testing.assert_array_equal(read_pixels(tmp_path, image), MASK)


def test_jpeg(tmp_path):
    np.testing.assert_array_equal(read_pixels(tmp_path, Image.fromarray(MASK * 255), name="gt.jpg"), MASK)


@pytest.mark.parametrize(
    ("levels", "labels"),
    [([0, 50, 85, 170, 255], [0, 0, -1, -1, 1]), ([0, 50], [0, 0]), ([85], [-1]), ([0, 170], [0, -1])],
)
def test_cdnet_labels(tmp_path, levels, labels):
    assert read_pixels(tmp_path, Image.fromarray(np.uint8([levels])), "cdnet").tolist() == [labels]


def test_soft_edge_splits_at_half_and_nothing_is_ignored(tmp_path):
    soft = np.array(Image.fromarray(MASK * 255).filter(ImageFilter.GaussianBlur(1.5)))
    soft[4, 8:10] = 85, 170
    np.testing.assert_array_equal(read_pixels(tmp_path, Image.fromarray(soft)), soft >= 128)


def test_lasiesta_colours(tmp_path):
    colours = np.uint8([[(0, 0, 0), (255, 0, 0), (0, 255, 0), (255, 255, 255), (128, 128, 128)]])
    assert read_pixels(tmp_path, Image.fromarray(colours), "lasiesta").tolist() == [[0, 1, 1, 1, -1]]


VOID = np.zeros_like(MASK, bool)
VOID[17:] = True
SECOND = np.zeros_like(MASK, bool)
SECOND[4:16, 8:14] = True
VOC_PALETTE = [0, 0, 0, 128, 0, 0, *[0] * 15, 128, 128, 128, 64, 0, 0, *[0] * 738, 224, 224, 192]


def create_ids(first, second, void=0, dtype=np.uint8):
    return Image.fromarray(np.select([VOID, SECOND, MASK > 0], [void, second, first]).astype(dtype))


def with_palette(image, palette):
    image.putpalette(palette)
    return image


def with_alpha(color, opacity=255):
    return Image.fromarray(
        np.dstack([np.broadcast_to(color, (*MASK.shape, 3)), MASK * opacity]).astype(np.uint8)
    )


@pytest.mark.parametrize(
    ("image", "name", "has_void"),
    [
        (create_ids(1, 1, 255), "ids_with_void", True),
        (create_ids(1, 85, 255), "ids_with_void", True),
        (create_ids(1, 2, 255).convert("RGB"), "ids_with_void", True),
        (create_ids(1, 1, 255, np.uint16), "ids_with_void", True),
        (create_ids(1001, 1, 65535, np.uint16), "ids_with_void", True),
        (create_ids(1001, 2003, 10_000, np.uint16), "ids_with_void", True),
        (create_ids(60, 60), "ids", False),
        (create_ids(60, 200), "ids", False),
        (create_ids(128, 128), "ids", False),
        (create_ids(1001, 255, 0, np.uint16), "ids", False),
        (create_ids(100_000, 3, -1, np.int32), "ids", True),
        (create_ids(255, 255, 85), "cdnet", True),
        (create_ids(65535, 65535, 170 * 257, np.uint16), "cdnet", True),
        (with_palette(create_ids(8, 8), VOC_PALETTE), "ids", False),
        (with_palette(create_ids(8, 7, 255), VOC_PALETTE), "ids", True),
        (with_palette(create_ids(7, 7, 255), VOC_PALETTE).convert("RGB"), "ids", True),
        (with_palette(create_ids(1, 1, 255), VOC_PALETTE[:-3] + [255] * 3), "ids", True),
        (with_alpha(255), "alpha", False),
        (with_alpha(0), "alpha", False),
        (with_alpha(0).convert("LA"), "alpha", False),
        (with_alpha([255, 0, 0], 100), "alpha", False),
        (with_alpha(np.random.default_rng(0).integers(0, 256, (*MASK.shape, 3))), "alpha", False),
    ],
)
def test_encoding_is_decided_for_the_whole_sequence(tmp_path, image, name, has_void):
    empty = Image.new(image.mode, image.size)
    paths = [tmp_path / f"{index}.{'tif' if image.mode == 'I' else 'png'}" for index in range(2)]
    for path, mask in zip(paths, (empty, image)):
        mask.save(path)
    encoding = detect_encoding(paths)
    assert encoding.name == name
    assert not read_ground_truth(paths[0], encoding).any()
    np.testing.assert_array_equal(read_ground_truth(paths[1], encoding)[0], MASK - 1.0 * VOID * has_void)


def test_void_is_recognized_in_a_mask_without_objects(tmp_path):
    create_ids(0, 0, 255).save(tmp_path / "0.png")
    create_ids(1, 1, 255).save(tmp_path / "1.png")
    encoding = detect_encoding(tmp_path.iterdir())
    np.testing.assert_array_equal(read_ground_truth(tmp_path / "0.png", encoding)[0], -1 * VOID)


@pytest.mark.parametrize(
    ("images", "name"),
    [
        ([create_ids(255, 128)], "ids"),
        ([create_ids(60, 255)], "ids"),
        ([create_ids(170, 170)], "ids"),
        ([create_ids(1, 1), create_ids(255, 255)], "ids"),
        ([Image.fromarray(MASK + 1)], "binary"),
    ],
)
def test_ambiguous_levels_are_rejected_with_the_setting_that_resolves_them(tmp_path, images, name):
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index}.png")
    with pytest.raises(ValueError, match=f"ambiguous.*ground_truth={name}"):
        detect_encoding(tmp_path.iterdir())
    encoding = detect_encoding(tmp_path.iterdir(), name)
    np.testing.assert_array_equal(read_ground_truth(tmp_path / "0.png", encoding)[0], MASK)


def test_antialiased_mask_is_binary(tmp_path):
    large = Image.new("L", (80, 80))
    ImageDraw.Draw(large).ellipse((11, 11, 66, 60), 255)
    image = large.reduce(2)
    np.testing.assert_array_equal(read_pixels(tmp_path, image), np.array(image) >= 128)
