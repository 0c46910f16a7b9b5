"""A frame with a coordinate grid, from which regions are read."""

import os
from contextlib import closing
from itertools import count
from pathlib import Path

from PIL import Image, ImageDraw

from torchbgs.io.drawing import get_font_size, load_font, to_rgb_image
from torchbgs.pipeline.inputs import open_input
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.preprocessing import preprocess_frames, resolve_value_range
from torchbgs.pipeline.regions import list_outlined_regions
from torchbgs.utils.atomic import write_atomically

MAX_LINE_COUNT = 20


def _draw_grid(image: Image.Image, options: SegmentOptions) -> None:
    draw, font_size = ImageDraw.Draw(image, "RGBA"), get_font_size(image.height, image.width)
    steps = (digit * 10**power for power in count(1) for digit in (1, 2, 5))
    step = next(step for step in steps if step >= max(max(image.size) / MAX_LINE_COUNT, 3 * font_size))

    def draw_label(position: tuple[int, int], text: str, color: str = "white") -> None:
        draw.text(position, text, color, load_font(font_size), stroke_width=2, stroke_fill="black")

    for shift, color in [(1, "#00000060"), (0, "#ffffffa0")]:  # visible on any background
        for x in range(shift, image.width, step):
            draw.line([(x, 0), (x, image.height)], color)
        for y in range(shift, image.height, step):
            draw.line([(0, y), (image.width, y)], color)
    for x in range(0, image.width, step):
        draw_label((x + 3, 2), str(x))
    for y in range(step, image.height, step):
        draw_label((3, y + 2), str(y))
    for name, vertices in list_outlined_regions(options.regions, options.exclude):
        draw.line([*vertices, vertices[0]], "yellow", 1 + font_size // 12)
        draw_label((vertices[0][0] + 4, vertices[0][1] + 3), " ".join(name.split()), "yellow")


def write_grid(
    source: str | os.PathLike[str], path: str | os.PathLike[str], options: SegmentOptions | None = None
) -> None:
    """Write the frame at `options.start` at its own size, with a coordinate grid and the regions of `options`.

    Args:
        source: a video file, a directory of frames, an image stack or a live source.
        path: the PNG or JPEG file to write.
        options: the settings. `overwrite` allows an existing `path`.

    Raises:
        FileExistsError: if `path` is `source`, or exists and `options.overwrite` is false.
        ValueError: if `path` has another suffix, or `source` has no such frame.
    """
    options, path = options or SegmentOptions(), Path(path)
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"the grid's file must end in .png or .jpg, got {path}")
    if path.exists() and os.path.exists(source) and path.samefile(source):
        raise FileExistsError(f"{path} is the input: use another --out")
    if path.exists() and not options.overwrite:
        raise FileExistsError(f"{path} already exists: use another --out, or --overwrite")
    with (
        closing(open_input(source, options)) as opened,
        closing(preprocess_frames(opened, resolve_value_range(opened, options))) as frames,
    ):
        image = to_rgb_image(next(frames).pixels)
    _draw_grid(image, options)
    with write_atomically(path) as temporary_path:
        image.save(temporary_path)
