"""A generated scene: a boat on rippling water, and a camouflaged animal on the bank."""

import math
from collections.abc import Generator, Iterator

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchbgs.io.source import DEFAULT_FPS, Frame, Source

SHORE_HEIGHT = 0.55  # the bank lies above this fraction of the height


def _create_color(red: float, green: float, blue: float) -> Tensor:
    return torch.tensor([red, green, blue]).view(3, 1, 1)


def _create_texture(height: int, width: int, feature_size: int, generator: torch.Generator) -> Tensor:
    """Return smooth noise with blobs about `feature_size` pixels across."""
    coarse = torch.randn(1, 1, height // feature_size + 2, width // feature_size + 2, generator=generator)
    return interpolate(coarse, (height, width), mode="bicubic")[0]


def demo_scene(
    frames: int = 120, height: int = 240, width: int = 320, seed: int = 0
) -> Iterator[tuple[Tensor, Tensor]]:
    """Generate a labelled video.

    The first third is empty. Then the boat crosses from the left, and from the right an animal that has
    nearly the bank's colour, and a texture of its own.

    Args:
        frames: the number of frames.
        height: the frame height.
        width: the frame width.
        seed: seeds the textures and the noise.

    Yields:
        Each frame, uint8 (3, H, W), with its true mask, bool (1, H, W).
    """
    generator = torch.Generator().manual_seed(seed)
    y = torch.linspace(0, 1, height).view(1, -1, 1)
    x = torch.linspace(0, 1, width).view(1, 1, -1)
    patches, grass, fur, swell = (
        _create_texture(height, width, feature_size, generator) for feature_size in (40, 3, 3, 16)
    )
    earth = _create_color(104, 118, 72) + 4 * patches
    on_water = y > SHORE_HEIGHT + 0.015 * torch.sin(9 * x)

    for index in range(frames):
        ripples = torch.sin(130 * y + 2 * swell - 0.9 * index) + torch.sin(70 * y + 25 * x + 0.5 * index)
        image = torch.where(on_water, _create_color(58, 104, 142) + 7 * ripples, earth + 4 * grass)
        progress = 1.5 * index / frames - 0.5  # from 0, a third of the way in, to 1

        boat_x = x - (0.9 * progress - 0.13)
        hull = (y > 0.8) & (y < 0.88) & (boat_x.abs() < 0.12 - 0.5 * (y - 0.8))
        sail = (y <= 0.8) & (boat_x > -0.05) & (boat_x < 0.6 * (y - 0.62) - 0.05)
        image = torch.where(
            hull, _create_color(168, 62, 44), torch.where(sail, _create_color(232, 226, 208), image)
        )

        center = 1.18 - 0.9 * progress
        animal_y = y - 0.3 - 0.01 * math.sin(0.4 * index)
        body = ((x - center) / 0.11) ** 2 + (animal_y / 0.09) ** 2 < 1
        head = ((x - center + 0.12) / 0.045) ** 2 + ((animal_y + 0.05) / 0.05) ** 2 < 1
        coat = earth + _create_color(4, 0, -1) + 4 * fur.roll(round(center * width), -1)
        image = torch.where(body | head, coat, image)

        image += 1.5 * torch.randn(image.shape, generator=generator)
        yield image.round().clamp(0, 255).to(torch.uint8), hull | sail | body | head


def open_demo_scene(frame_count: int, height: int, width: int, fps: float | None) -> Source:
    """Return the frames of `demo_scene` as a source with the frame rate `fps`, by default 25."""
    rate = fps or DEFAULT_FPS

    def iterate_frames() -> Generator[Frame, None, None]:
        for index, (pixels, _) in enumerate(demo_scene(frame_count, height, width)):
            yield Frame(index, round(index / rate, 6), pixels.detach)

    return Source(iterate_frames, frame_count, rate, height * width, may_be_sensor_data=False)
