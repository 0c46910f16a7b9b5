"""Tiny labelled videos, in CDnet's layout."""

import numpy as np
import torch
from PIL import Image

import torchbgs
from torchbgs.metrics import Counts


def create_scene(count=12, height=24, width=32, seed=0, contrast=14):
    """Noisy RGB frames (T,H,W,3) and masks (T,H,W). From frame 3 a faint square crosses them."""
    generator = np.random.default_rng(seed)
    masks = np.zeros((count, height, width), np.uint8)
    for index in range(3, count):
        left = 2 * index % (width - 10)
        masks[index, 6:16, left : left + 10] = 255
    frames = generator.integers(80, 120, (height, width, 3)) + generator.normal(0, 4, (*masks.shape, 3))
    return (frames + contrast * (masks[..., None] > 0)).astype(np.uint8), masks


def write_images(directory, name, images, first=1):
    directory.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, first):
        Image.fromarray(image).save(directory / name.format(number))


def write_sequence(directory, **options):
    """Scored from its third frame."""
    frames, masks = create_scene(**options)
    write_images(directory / "input", "in{:06d}.png", frames)
    write_images(directory / "groundtruth", "gt{:06d}.png", masks)
    (directory / "temporalROI.txt").write_text(f"3 {len(frames)}")
    return directory


TREE = {
    "near/a": {"count": 12, "seed": 1},
    "near/b": {"count": 7, "seed": 2},
    "near/c": {"count": 9, "seed": 3},
    "far/d": {"count": 8, "seed": 4, "height": 19, "width": 27},
}


def write_tree(directory):
    """Uneven lengths and sizes, in two categories."""
    for name, options in TREE.items():
        write_sequence(directory / name, **options)
    return directory


def count_with_loop(model, **options):
    """Return the expected counts for `write_sequence`, from a loop over a `Stream`."""
    frames, masks = create_scene(**options)
    stream = torchbgs.Stream(model, compile=False)
    actual = np.stack([stream(torch.from_numpy(frame).permute(2, 0, 1))[0] for frame in frames])[2:]
    true = masks[2:] > 0
    return Counts(
        *(int(cell.sum()) for cell in (actual & true, actual & ~true, ~actual & true, ~actual & ~true))
    )
