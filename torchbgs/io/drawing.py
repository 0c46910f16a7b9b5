"""Text and previews of frames, drawn with Pillow."""

from functools import cache, lru_cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor


def get_font_size(height: int, width: int) -> int:
    """Return a font size in pixels that is legible when a frame of this size fills a screen."""
    return max(10, min(height, width) // 36)


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return the font that Pillow includes, at `size` pixels."""
    return ImageFont.load_default(size)


@lru_cache(maxsize=1024)
def render_label(text: str, font_size: int) -> np.ndarray:
    """Return one line of white text on black, uint8 (H, W) in the limited range of video luma."""
    text, font = " ".join(text.split()), load_font(font_size)
    image = Image.new("L", (int(font.getlength(text)) + 4, font_size + font_size // 4 + 1), 16)
    ImageDraw.Draw(image).text((2, 0), text, 235, font)
    return np.asarray(image)


def to_rgb_image(pixels: Tensor) -> Image.Image:
    """Convert grey or RGB (C, H, W), of dtype uint8, uint16 or float in [0, 1], to an 8-bit RGB image."""
    if pixels.is_floating_point():
        pixels = (pixels * 255).round().byte()
    planes = (pixels.numpy() >> 8).astype(np.uint8) if pixels.dtype == torch.uint16 else pixels.numpy()
    return Image.merge("RGB", [Image.fromarray(planes[channel % len(planes)]) for channel in range(3)])
