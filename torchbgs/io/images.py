"""Image files as tensors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from torchbgs.io.frame_order import get_natural_key
from torchbgs.io.source import validate_frame_size
from torchbgs.io.video import read_first_frame
from torchbgs.utils.atomic import write_atomically

IMAGE_SUFFIXES = {
    *(".apng", ".avif", ".bmp", ".dib", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm"),
    *(".pcx", ".pgm", ".png", ".pnm", ".ppm", ".qoi", ".ras", ".sgi", ".tga", ".tif", ".tiff", ".webp"),
}
NEW_SUBFILE_TYPE, SUBFILE_TYPE = 254, 255  # TIFF tags


def list_images(directory: str | os.PathLike[str]) -> list[Path]:
    """Return the image files in `directory`, except hidden ones, sorted by name with numbers by value."""
    paths = (path for path in Path(directory).iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    visible = [path for path in paths if not path.name.startswith(".") and not path.is_dir()]
    return sorted(visible, key=lambda path: (get_natural_key(path.stem), path.name))


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """Open an image with Pillow, at its first page that is not a thumbnail.

    Raises:
        FileNotFoundError: if `path` does not exist.
        ValueError: naming `path`, for any parsing error, including those inside the block.
    """
    try:
        # Given a path, Pillow maps the file into memory, and then misreads a rotated TIFF.
        with open(path, "rb") as file, Image.open(file) as image:
            while is_thumbnail(image) and image.tag_v2.next:  # type: ignore[attr-defined]
                image.seek(image.tell() + 1)
            yield image
    except (FileNotFoundError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise ValueError(f"{path} is empty, damaged, or not an image") from error
    except Exception as error:  # Pillow's parsers raise many exception types
        raise ValueError(f"cannot read the image {path}: {error}") from error


def is_thumbnail(image: Image.Image) -> bool:
    """Return whether the current page of `image` is a TIFF page that is flagged as a reduced copy."""
    tags = getattr(image, "tag_v2", {})
    return bool(tags.get(NEW_SUBFILE_TYPE, 0) & 1) or tags.get(SUBFILE_TYPE) == 2


def has_deep_color(image: Image.Image) -> bool:
    """Return whether `image` may have colour with more than 8 bits, which Pillow reduces to 8 silently."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    tiles = getattr(image, "tile", [])
    if image.format == "PPM":  # the arguments of these decoders end with the file's maximum value
        return any(tile.codec_name.startswith("ppm") and tile.args[-1] > 255 for tile in tiles)
    return image.format == "JPEG2000" or any(re.search(";16[BLN]|SGI16", str(tile)) for tile in tiles)


def _has_grey_palette(image: Image.Image) -> bool:
    palette = image.getpalette() or []
    return palette[0::3] == palette[1::3] == palette[2::3]


def convert_image(image: Image.Image) -> Tensor:
    """Convert the current page of an open image, with its EXIF orientation and palette, without alpha.

    Returns:
        Grey or RGB (C, H, W), uint8 or uint16.

    Raises:
        ValueError: if the image is too large, or its sample format is unsupported.
    """
    validate_frame_size(*image.size)
    if has_deep_color(image):
        if image.tell() > 0:  # FFmpeg reads only the first page
            raise ValueError("multi-page files of 16-bit colour are not supported; save one file per frame")
        return read_first_frame(image.fp.name)  # type: ignore[attr-defined]
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("its pixels are floats or signed integers; save it with 8 or 16 unsigned bits")
    if image.mode.startswith("I"):
        return torch.from_numpy(np.array(image, dtype=np.uint16))[None]
    image.info.pop("transparency", None)
    if image.mode in ("1", "L", "LA") or (image.mode == "P" and _has_grey_palette(image)):
        return torch.from_numpy(np.array(image.convert("L")))[None]
    return torch.from_numpy(np.array(image if image.mode == "RGB" else image.convert("RGB"))).permute(2, 0, 1)


def convert_alpha(image: Image.Image) -> Tensor | None:
    """Return the opacity of an open image as uint8 (1, H, W), or None. Call it before `convert_image`."""
    if not image.has_transparency_data:
        return None
    return torch.from_numpy(np.array(ImageOps.exif_transpose(image).convert("RGBA").getchannel("A")))[None]


def read_image(path: str | os.PathLike[str]) -> Tensor:
    """Read an image file as grey or RGB (C, H, W), uint8 or uint16.

    Raises:
        FileNotFoundError: if `path` does not exist.
        ValueError: if the file is damaged or unsupported.
    """
    with open_image(path) as image:
        return convert_image(image)


def write_image(path: Path, image: Tensor) -> None:
    """Write a float image (C, H, W) in [0, 1] atomically, with 8 bits per channel."""
    with write_atomically(path) as temporary_path:
        Image.fromarray((image * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy()).save(temporary_path)
