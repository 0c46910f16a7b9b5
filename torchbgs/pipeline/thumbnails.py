"""Thumbnails of the frames with motion."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from torchbgs.io.drawing import to_rgb_image
from torchbgs.pipeline.preprocessing import resize_image

THUMBNAIL_SIDE, FRAME_SIDE = 320, 960
FRAME_NAME = "frame.jpg"


def get_thumbnail_name(time: float) -> str:
    """Return the name of the thumbnail of the second that contains `time`."""
    return f"{int(time):08d}.jpg"


def _create_preview(pixels: Tensor, max_side: int) -> Image.Image:
    scale = min(1, max_side / max(pixels.shape[1:]))
    return to_rgb_image(resize_image(pixels, [max(1, round(side * scale)) for side in pixels.shape[1:]]))


class ThumbnailWriter:
    """Writes the frame with the most motion in each second. Any event settings then find their thumbnails.

    Args:
        directory: the destination.
        first_pixels: the first frame at the source's size, which is saved for the heat map.
    """

    def __init__(self, directory: Path, first_pixels: Tensor) -> None:
        self._directory = directory
        self._size: Sequence[int] = first_pixels.shape[1:]
        self._name, self._area = "", 0
        self._pending: tuple[Tensor, np.ndarray] | None = None
        directory.mkdir(exist_ok=True)
        _create_preview(first_pixels, FRAME_SIDE).save(directory / FRAME_NAME)

    def update(self, time: float, boxes: np.ndarray, area: int, load_pixels: Callable[[], Tensor]) -> None:
        """Consume a frame whose moving `boxes` hold `area` pixels. `load_pixels` returns it at any scale."""
        if (name := get_thumbnail_name(time)) != self._name:
            self.flush()
            self._name, self._area = name, 0
        if area > self._area:
            self._area, self._pending = area, (load_pixels(), boxes)

    def flush(self) -> None:
        """Write the best frame so far of the current second."""
        if self._pending:
            (pixels, boxes), self._pending = self._pending, None
            image = _create_preview(pixels, THUMBNAIL_SIDE)
            for box in boxes * (image.width / self._size[1]) + [-1, -1, 0, 0]:
                ImageDraw.Draw(image).rectangle(box.tolist(), outline="yellow")
            image.save(self._directory / self._name)
