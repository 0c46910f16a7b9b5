"""The first stage of a scene: real footage, or a still image with foliage and water."""

import itertools
import math
from collections.abc import Iterator

import cv2
import numpy as np

from torchbgs.training.assets import PLATE_INTERVAL, Assets, Clip
from torchbgs.training.sampling import (
    HEIGHT,
    ONES,
    WIDTH,
    ZEROS,
    Array,
    Sample,
    X,
    Y,
    choice,
    randint,
    reflect_index,
    sample_bernoulli,
    sample_color,
    sample_color_matrix,
    sample_log_uniform,
    sample_noise,
    to_luma,
    to_rgb,
    uniform,
    warp_affine,
)


def generate_clip_view(clip: Clip) -> Iterator[Sample]:
    """Play a random crop of `clip` back and forth, flipped and recoloured."""
    height, width = clip.frames.shape[1:3]
    zoom, flip = max(sample_log_uniform(0.6, 1.4), HEIGHT / height, WIDTH / width), choice([1, -1])
    left, top = uniform(0, width * zoom - WIDTH), uniform(0, height * zoom - HEIGHT)
    view = [[flip * zoom, 0, -left if flip > 0 else left + WIDTH - 1], [0, zoom, -top]]
    color_matrix, plate_index = sample_color_matrix(), None
    for position in itertools.count(randint(0, len(clip.frames)), choice([1, 1, 1, 2, 3]) * choice([1, -1])):
        index = reflect_index(position, len(clip.frames))
        if plate_index != index // PLATE_INTERVAL:
            plate_index = index // PLATE_INTERVAL
            plate = cv2.transform(
                warp_affine(clip.plates[plate_index], view).astype(np.float32), color_matrix
            )
        image = cv2.transform(warp_affine(clip.frames[index], view).astype(np.float32), color_matrix)
        yield Sample(image, plate, *cv2.split(warp_affine(clip.labels[index], view) * np.float32(1 / 255)))


def add_clip_objects(samples: Iterator[Sample], clip: Clip) -> Iterator[Sample]:
    """Paste the objects of `clip`, and transfer its shadows and noise as a ratio to its plate."""
    for sample, source in zip(samples, generate_clip_view(clip)):
        ratio = to_luma(source.image + 12) / to_luma(source.plate + 12).clip(1)
        image = sample.image * to_rgb(ratio.clip(0.25, 1.1))
        image = image + to_rgb(source.label) * (source.image - image)
        yield Sample(image, sample.plate, source.label, source.weight)


def sample_collage(assets: Assets, rectangle_count: int) -> Array:
    """Return plain and textured rectangles on a smooth surface: a room, or with none, a sky or an arena."""
    shading = choice([0, 0.03, 0.1, 0.25]) * sample_noise(sample_log_uniform(10, 80))
    image = sample_color() * to_rgb(1 + shading) + choice([0, 0, 12]) * sample_noise(
        sample_log_uniform(6, 40), 3
    )
    for _ in range(rectangle_count):
        alpha, length = np.zeros((HEIGHT, WIDTH), np.uint8), sample_log_uniform(6, 140)
        center, angle = (uniform(0, WIDTH), uniform(0, HEIGHT)), choice([0, 90, uniform(0, 180)])
        corners = cv2.boxPoints((center, (length, length * sample_log_uniform(0.03, 2)), angle))
        cv2.fillConvexPoly(alpha, corners.astype(np.int32), 255, cv2.LINE_AA)
        texture = to_rgb(1 + sample_log_uniform(0.005, 0.2) * sample_noise(sample_log_uniform(1, 30)))
        surface = assets.sample_photo() if sample_bernoulli(0.25) else sample_color() * texture
        image = image + to_rgb(alpha / np.float32(255)) * (surface - image)
    return image.astype(np.float32).clip(0, 255)


def sample_foliage(region: Array) -> Array:
    """Return premultiplied RGBA leaves, or their shadows, in `region`."""
    density = sample_noise(sample_log_uniform(1, 4)) + 0.7 * sample_noise(9) + 4 * region
    alpha = (3 * (density - uniform(3, 4.5))).clip(0, 1)
    shading = np.exp(uniform(0.05, 0.6) * sample_noise(sample_log_uniform(1, 3))) * uniform(0.4, 1)
    leaves = (sample_color() * to_rgb(shading)).clip(0, 255)
    return np.dstack(
        [leaves * alpha[..., None], alpha] if sample_bernoulli(0.75) else [0 * leaves, 0.5 * alpha]
    )


def composite_over(layer: Array, image: Array) -> Array:
    """Return premultiplied RGBA `layer` over `image`."""
    return image * to_rgb(1 - layer[..., 3]) + cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB)


def generate_background(assets: Assets) -> Iterator[Sample]:
    """Yield a still image, in which foliage may sway and water may have specular highlights."""
    rectangle_count = randint(1, 18) * sample_bernoulli(0.7)
    still = assets.sample_photo() if sample_bernoulli(0.62) else sample_collage(assets, rectangle_count)
    sway = sample_log_uniform(0.3, 7) * sample_bernoulli(0.33)
    specular_amplitude, specular_correlation = (
        sample_log_uniform(3, 35) * sample_bernoulli(0.12),
        uniform(0.6, 0.98),
    )
    region, scale = (2 * sample_noise(50) + uniform(-1.2, 1)).clip(0, 1), sample_log_uniform(3, 35)
    gust_period, gust_depth, stiffness = uniform(8, 60), uniform(0, 0.9), sample_log_uniform(0.01, 0.3)
    foliage = sample_foliage(region) if sway and sample_bernoulli(0.7) else None
    plate = still if foliage is None else composite_over(foliage, still)
    velocity, displacement, specular_field = (
        0 * sample_noise(scale, 2),
        0.5 * sample_noise(scale, 2),
        sample_noise(2),
    )
    ripple_shape = (HEIGHT, WIDTH // choice([1, 4, 8]))
    for index in itertools.count():
        image = plate
        if sway:  # a damped oscillator of about unit variance
            force = (0.28 * stiffness) ** 0.5 * sample_noise(scale, 2)
            velocity = 0.85 * velocity - stiffness * displacement + force
            displacement = displacement + velocity
            amplitude = (
                sway * (1 + gust_depth * math.sin(index / gust_period)) * (region if foliage is None else 1)
            )
            maps = X + amplitude * displacement[..., 0], Y + 0.6 * amplitude * displacement[..., 1]
            moving = plate if foliage is None else foliage
            image = cv2.remap(moving, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
            image = image if foliage is None else composite_over(image, still)
        if specular_amplitude:
            ripples = cv2.resize(sample_noise(1.5, 1, ripple_shape), (WIDTH, HEIGHT))
            specular_field = (
                specular_correlation * specular_field + (1 - specular_correlation**2) ** 0.5 * ripples
            )
            image = image + to_rgb(specular_amplitude * region * specular_field)
        yield Sample(image, plate, ZEROS, ONES)
