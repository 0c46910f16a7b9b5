import cv2
import numpy as np
import pytest
from PIL import Image

from tests.video_fixtures import create_moving_square, truncate_file
from torchbgs.io.images import list_images, read_image

COLOUR = create_moving_square()[5]
GREY = COLOUR[..., 0]


def read_pixels(path):
    return read_image(path).permute(1, 2, 0).squeeze(2).numpy()


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "pnm"])
@pytest.mark.parametrize("pixels", [COLOUR, GREY])
def test_reads_what_opencv_wrote(tmp_path, suffix, pixels):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    np.testing.assert_array_equal(read_pixels(tmp_path / f"a.{suffix}"), pixels, strict=True)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("shape", [(9, 7), (9, 7, 3), (9, 7, 4)])
def test_keeps_all_16_bits(tmp_path, suffix, shape):
    pixels = np.random.default_rng(0).integers(0, 2**16, shape, dtype=np.uint16)
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), pixels)
    expected = pixels[..., 2::-1] if pixels.ndim == 3 else pixels
    np.testing.assert_array_equal(read_pixels(tmp_path / f"a.{suffix}"), expected, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("pixels", "mode"), [(COLOUR // 16, "RGB"), (GREY, "L")])
def test_palette_and_alpha(tmp_path, pixels, mode):
    Image.fromarray(pixels).quantize(method=Image.Quantize.MEDIANCUT).save(
        tmp_path / "palette.png", transparency=bytes([0, 128])
    )
    Image.fromarray(pixels).convert(f"{mode}A").save(tmp_path / "alpha.png")
    np.testing.assert_array_equal(read_pixels(tmp_path / "palette.png"), pixels)
    np.testing.assert_array_equal(read_pixels(tmp_path / "alpha.png"), pixels)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("pixels", [COLOUR, GREY])
def test_exif_rotation(tmp_path, suffix, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_array_equal(read_pixels(tmp_path / f"a.{suffix}"), pixels)


@pytest.mark.parametrize("fraction", [0, 0.6])
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.tif"])
def test_truncated_image_is_reported(tmp_path, name, fraction):
    Image.fromarray(COLOUR).save(tmp_path / name)
    with pytest.raises(ValueError, match=name):
        read_image(truncate_file(tmp_path / name, fraction))


def test_float_images_are_rejected(tmp_path):
    Image.fromarray(GREY.astype(np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match="floats"):
        read_image(tmp_path / "a.tif")


def test_huge_image_is_rejected_by_its_header(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 9000 9000 255 ")
    with pytest.raises(ValueError, match="9000x9000 is over the limit"):
        read_image(tmp_path / "a.pgm")


def test_natural_order_without_hidden_and_other_files(tmp_path):
    frames = ["Frame (1).PNG", "frame (2).png", "FRAME (10).Jpg"]
    for name in [*frames, "._frame (1).png", "Thumbs.db", "notes.txt"]:
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == frames


@pytest.mark.parametrize("maximum", [65535, 4095])
def test_16_bit_color_ppm(tmp_path, maximum):
    pixels = np.random.default_rng(0).integers(0, maximum + 1, (9, 7, 3))
    (tmp_path / "a.ppm").write_bytes(f"P6 7 9 {maximum} ".encode() + pixels.astype(">u2").tobytes())
    actual = read_pixels(tmp_path / "a.ppm")
    assert actual.dtype == np.uint16
    np.testing.assert_allclose(actual, pixels * 65535 / maximum, atol=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_jpeg_2000_keeps_its_depth(tmp_path, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (32, 32, 3), dtype=dtype)
    cv2.imwrite(str(tmp_path / "a.jp2"), pixels, [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000])
    expected = cv2.imread(str(tmp_path / "a.jp2"), cv2.IMREAD_UNCHANGED)[..., ::-1]
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.jp2"), expected, strict=True)
