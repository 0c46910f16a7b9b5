"""Low-contrast training scenes, derived at random from labelled videos.

Motion and masks are real. In a `faded` scene everything has low contrast. In a `matched` scene, objects have
the local mean of the background and differ from it only in texture. In an `offset` scene, the
background has ordinary contrast, and objects of many sizes differ from it mostly by a constant.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from kornia.filters import gaussian_blur2d
from torch import Tensor
from torch.nn.functional import interpolate, pad

from torchbgs.functional.frames import to_grey, to_levels
from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.metrics import BACKGROUND, FOREGROUND

Sample = tuple[Tensor, Tensor | None]

CLIP_LENGTH = 200
# Ranges of log-uniform parameters. `texture` scales the detail of the difference from the background.
PARAMETER_RANGES = {
    "faded": {"contrast": (0.07, 0.25), "noise": (1.2, 2.8), "texture": (0.5, 1.2), "scale": (0.7, 1.4)},
    "matched": {"contrast": (0.2, 0.45), "noise": (1.0, 2.2), "texture": (0.2, 1.1), "scale": (0.7, 1.5)},
    "offset": {"contrast": (0.3, 1.0), "noise": (0.1, 6.0), "texture": (0.02, 1.0), "scale": (0.25, 1.2)},
}


@dataclass(frozen=True)
class Source:
    """The labelled frames of a video: grey uint8 `frames`, int8 `truths`, and a float `background`, all 4-D."""

    frames: Tensor
    truths: Tensor
    background: Tensor


def load_source(video: LabelledVideo) -> Source:
    """Decode `video`, and estimate its background as the median of the pixels that are labelled as such."""
    labelled = [(to_grey(to_levels(frame[None])), truth) for frame, truth in video if truth is not None]
    frames = torch.cat([frame.round().byte() for frame, _ in labelled])
    truths = torch.stack([truth for _, truth in labelled])
    subset = frames[::5].float()
    background = torch.where(truths[::5] == BACKGROUND, subset, torch.nan).nanmedian(0, keepdim=True).values
    return Source(frames, truths, torch.where(background.isnan(), subset.median(0).values, background))


def blur_image(image: Tensor, deviation: float) -> Tensor:
    return gaussian_blur2d(image, 2 * math.ceil(3 * deviation) + 1, (deviation, deviation))


def generate_scene(kind: str, source: Source, backgrounds: list[Tensor], seed: int) -> Iterator[Sample]:
    """Yield empty frames of one of the `backgrounds`, then a clip of the objects of `source` on it.

    Frames are uint8 (1,H,W) and truths int8 (1,H,W). `kind` is a key of `PARAMETER_RANGES`.
    """
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    contrast, noise, texture, scale = (
        low * (high / low) ** rng.random() for low, high in PARAMETER_RANGES[kind].values()
    )
    size = [2 * round(scale * side / 2) for side in source.background.shape[2:]]
    background = interpolate(rng.choice(backgrounds), size, mode="bilinear")
    background = background - background.mean()
    flipped_dims = [-1] * rng.randrange(2)
    sign = rng.choice([1, 1, -1])
    offset = max(noise, 1.5) * 3 * 10 ** rng.random() / contrast
    bar_width = rng.choice([0, 0, 2 * (size[1] // 16)])

    def render_frame(change: Tensor | float) -> Tensor:
        image = 128 + contrast * (background + change) + noise * torch.randn(size, generator=generator)
        return pad(image[0].round().clamp(0, 255).byte(), [bar_width, 0], value=16)

    def render_truth(labels: Tensor) -> Tensor:
        return pad(labels[0].to(torch.int8), [bar_width, 0], value=BACKGROUND)

    for _ in range(rng.randint(40, 100)):
        yield render_frame(0), render_truth(torch.full_like(background, BACKGROUND))
    start = rng.randint(0, max(0, len(source.frames) - CLIP_LENGTH))
    for frame, truth in zip(source.frames[start:][:CLIP_LENGTH], source.truths[start:]):
        change = interpolate(frame - source.background, size, mode="bilinear").flip(flipped_dims)
        labels = interpolate(truth[None].float(), size, mode="nearest-exact").flip(flipped_dims)
        inside = blur_image((labels == FOREGROUND).float(), 0.7)
        if kind == "offset":
            change = inside * (texture * change - offset)
        elif kind == "matched":
            local_mean = blur_image(inside * change, 4) / (blur_image(inside, 4) + 1e-6)
            change = texture * inside * (change - local_mean)
        else:
            change = torch.lerp(blur_image(change, 2), change, texture)
        yield render_frame(sign * change), render_truth(labels)
