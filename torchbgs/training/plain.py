"""Scenes with little texture, as in an arena, on a conveyor or in a drawing, whose objects appear at once."""

import itertools
import math
from collections.abc import Iterator

import cv2
import numpy as np

from torchbgs.training import camera
from torchbgs.training.assets import Assets
from torchbgs.training.backgrounds import sample_collage
from torchbgs.training.illumination import add_exposure
from torchbgs.training.sampling import (
    HEIGHT,
    ONES,
    WIDTH,
    ZEROS,
    Array,
    Sample,
    choice,
    randint,
    sample_bernoulli,
    sample_color,
    sample_gaussian,
    sample_log_uniform,
    sample_noise,
    to_rgb,
    uniform,
)

# Levels by which a shape differs from its background, in at least one channel.
MIN_CONTRAST = 40


def sample_plain_color() -> Array:
    """Return a natural colour, a grey, or a corner of the RGB cube."""
    grey, corner = (
        [choice([0, 255, uniform(0, 255), uniform(0, 255)])] * 3,
        [choice([0, 255]) for _ in range(3)],
    )
    return np.array(choice([sample_color(), grey, grey, corner]), np.float32)


def sample_plate(assets: Assets) -> Array:
    """Return a uniform, finely speckled, shaded or photographed background."""
    kind = choice(["uniform", "uniform", "uniform", "speckled", "shaded", "shaded", "photo"])
    if kind == "photo":
        return assets.sample_photo()
    if kind == "shaded":
        return sample_collage(assets, choice([0, 0, 2]))
    amplitude = sample_log_uniform(1, 40) * (kind == "speckled")
    return (sample_plain_color() + amplitude * sample_noise(1, 3)).clip(0, 255)


def is_distinct(color: Array, background: Array, is_uniform: bool) -> bool:
    """Return whether a shape of `color` is visible, and differs from a shadow unless the background `is_uniform`."""
    gain = (color.mean() + 1) / (background.mean() + 1)
    is_shadow = 0.2 < gain < 1 and abs(color - gain * background).max() < 25
    return bool(abs(color - background).max() >= MIN_CONTRAST and (is_uniform or not is_shadow))


def generate_shape(plate: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the coverage and the colour of a polygon that rests or moves, until it disappears."""
    size = sample_log_uniform(7, 75)
    aspect = choice([1, 1, sample_log_uniform(0.4, 1.6)])
    corner_count = choice([4, 4, 4, 3, 24])
    angles = 2 * math.pi * ((np.arange(corner_count) + 0.5) / corner_count + choice([0, 0, uniform(0, 1)]))
    outline = 0.6 * size * np.stack([aspect * np.cos(angles), np.sin(angles)], 1)
    position = np.array([uniform(0.1, 0.9) * WIDTH, uniform(0.1, 0.9) * HEIGHT])
    velocity = sample_gaussian(sample_log_uniform(0.2, 4), 2) * choice([0, (1, 0), (1, 0), 1, 1])
    background, is_uniform = plate[int(position[1]), int(position[0])], bool(plate.std((0, 1)).max() < 0.5)
    color = sample_plain_color()
    while not is_distinct(color, background, is_uniform):
        color = sample_plain_color()
    surface = color + to_rgb(choice([0, 0, 0, 3]) * sample_noise(sample_log_uniform(1, 20)))
    for index in range(int(sample_log_uniform(8, 120))):
        canvas = np.zeros((2 * HEIGHT, 2 * WIDTH), np.uint8)
        cv2.fillConvexPoly(canvas, (2 * (outline + position + index * velocity)).astype(np.int32), 255)
        yield cv2.resize(canvas, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) / np.float32(255), surface


def generate_shapes(plate: Array) -> Iterator[Sample]:
    """Yield `plate` with up to three shapes. One may be present from the first frame on."""
    max_count, next_arrival = (
        choice([1, 1, 2, 3]),
        choice([0, 1, randint(2, 15), randint(2, 15), randint(15, 60)]),
    )
    shapes: list[Iterator[tuple[Array, Array]]] = []
    for index in itertools.count():
        if index >= next_arrival and len(shapes) < max_count:
            shapes.append(generate_shape(plate))
            next_arrival = index + randint(1, 30)
        image, label = plate, ZEROS
        layers = {shape: layer for shape in shapes if (layer := next(shape, None))}
        shapes = list(layers)
        for coverage, surface in layers.values():
            image, label = image + to_rgb(coverage) * (surface - image), label + coverage * (1 - label)
        yield Sample(image, plate, label, ONES)


def remove_background_noise(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Imitate a codec that quantises the noise of flat areas to zero."""
    for sample in samples:
        is_flat = to_rgb((abs(sample.image - sample.plate).max(2) < 10).astype(np.float32))
        yield sample._replace(image=sample.image + is_flat * (sample.plate - sample.image))


def create_plain_scene(assets: Assets, frame_count: int) -> Iterator[Sample]:
    """Return the frames of a random plain scene. Some have no noise at all."""
    samples = generate_shapes(sample_plate(assets))
    samples = add_exposure(samples, frame_count, False) if sample_bernoulli(0.25) else samples
    if sample_bernoulli(0.35):
        return samples
    samples = camera.add_sensor_noise(samples, frame_count, 4)
    return camera.add_blotches(remove_background_noise(samples)) if sample_bernoulli(0.6) else samples
