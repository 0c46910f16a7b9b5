"""Named regions, given by coordinates."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

MAX_COORDINATE = 100_000


class Region(NamedTuple):
    """A polygon whose vertices `(x, y)` are pixels inside it."""

    name: str
    vertices: list[tuple[int, int]]

    def rasterize(self, size: Sequence[int], outline_width: int = 0) -> np.ndarray:
        """Return the region, or only its outline if `outline_width` is positive, as bool of shape `size`.

        Raises:
            ValueError: if the region lies outside a frame of `size`, (H, W).
        """
        image = Image.new("1", (size[1], size[0]))
        if outline_width:
            ImageDraw.Draw(image).line([*self.vertices, self.vertices[0]], 1, outline_width)
        else:
            ImageDraw.Draw(image).polygon(self.vertices, 1, 1)
            if image.getbbox() is None:
                raise ValueError(f"the region {self.name!r} lies outside the {size[1]}x{size[0]} frames")
        return np.array(image, np.uint8) > 0


def _parse_region(text: str, default_name: str) -> Region:
    name, _, coordinates = str(text).rpartition("=")
    words = re.split(r"[,\s]+", coordinates.strip())
    numbers = [int(word) for word in words if re.fullmatch(r"-?[0-9]{1,9}", word)]
    if len(numbers) < max(len(words), 4) or len(numbers) % 2 or max(map(abs, numbers)) > MAX_COORDINATE:
        raise ValueError(
            f"a region must be [NAME=]X,Y,WIDTH,HEIGHT or [NAME=]X1,Y1,X2,Y2,X3,Y3,... in pixels, got {text!r}"
        )
    if len(numbers) == 4:
        left, top, width, height = numbers
        if min(width, height) < 1:
            raise ValueError(f"a region's WIDTH and HEIGHT must be at least 1, got {text!r}")
        right, bottom = left + width - 1, top + height - 1
        numbers = [left, top, right, top, right, bottom, left, bottom]
    return Region(name or default_name, list(zip(numbers[::2], numbers[1::2])))


def parse_regions(texts: Sequence[str] | None, prefix: str = "region") -> list[Region]:
    """Parse rectangles, `[NAME=]X,Y,WIDTH,HEIGHT`, and polygons, `[NAME=]X1,Y1,X2,Y2,X3,Y3,...`.

    A region without a name is called `<prefix>-<its position, from 1>`.

    Raises:
        ValueError: if a text is malformed, or a name is repeated.
    """
    if isinstance(texts, str):
        raise ValueError(f"regions and exclude must be lists of strings, got {texts!r}")
    regions = [_parse_region(text, f"{prefix}-{number}") for number, text in enumerate(texts or [], 1)]
    names = [region.name for region in regions]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"region names must be unique, got {repeated[0]!r} twice")
    return regions


def list_outlined_regions(regions: Sequence[str] | None, exclude: Sequence[str] | None) -> list[Region]:
    """Return the regions to draw on a frame. The names of the excluded ones say so."""
    excluded = [
        region._replace(name=f"{region.name} (excluded)") for region in parse_regions(exclude, "area")
    ]
    return parse_regions(regions) + excluded
