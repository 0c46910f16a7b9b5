"""The motion of synthetic objects, and their compositing with shadows and reflections."""

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from torchbgs.training.assets import Assets
from torchbgs.training.backgrounds import composite_over
from torchbgs.training.sampling import (
    HEIGHT,
    WIDTH,
    ZEROS,
    Array,
    Sample,
    choice,
    gauss,
    sample_bernoulli,
    sample_color,
    sample_gaussian,
    sample_log_uniform,
    sample_noise,
    to_rgb,
    uniform,
    warp_affine,
)
from torchbgs.training.sprites import Sprite


class Population(NamedTuple):
    """The objects of one scene.

    Attributes:
        max_count: the most at one time.
        typical_size: in cells.
        arrival_probability: of a new one in each frame.
        camouflaged: they may differ from the background in texture only.
    """

    max_count: int
    typical_size: float
    arrival_probability: float
    camouflaged: bool


class Layer(NamedTuple):
    """One object in one frame: premultiplied RGBA `image`, at `window` of the frame."""

    image: Array
    window: tuple[slice, slice]


class MovingObject:
    """Crosses the view, may stop, and may change scale."""

    def __init__(self, assets: Assets, plate: Array, population: Population, starts_inside: bool) -> None:
        is_tiny = sample_bernoulli(0.1)
        size = (
            sample_log_uniform(1.3, 7) if is_tiny else sample_log_uniform(0.55, 1.8) * population.typical_size
        )
        self.size = max(size, 1.3)
        self.speed = min(sample_log_uniform(0.005, 0.2) * max(self.size, 14), 9)
        is_thrown = not starts_inside and sample_bernoulli(0.45 if self.size < 10 else 0.06)
        self.speed = sample_log_uniform(3, 26) if is_thrown else self.speed
        heading = choice([0, math.pi]) + gauss(0, 0.4) if sample_bernoulli(0.65) else uniform(0, 2 * math.pi)
        self.direction = np.array([math.cos(heading), math.sin(heading)])
        self.position = np.array([uniform(0, WIDTH), uniform(0.1, 0.9) * HEIGHT])
        # Some objects appear anywhere: from behind the scenery, from the distance, or at a low frame rate.
        if not (starts_inside or sample_bernoulli(0.25 if self.size < 8 else 0.1)):
            while self.is_visible():
                self.position -= 1.5 * self.direction
            self.position += 1.5 * self.direction
        self.stop_frames = int(sample_log_uniform(5, 200)) * (starts_inside and sample_bernoulli(0.45))
        self.stop_probability, self.phase = choice([0, 0, 0.01, 0.03]) * (not is_thrown), uniform(0, 6)
        self.sway, self.growth = choice([0, 0, 0.02, 0.15]), choice([0, gauss(0, 0.01)])
        self.local_color = plate[int(np.clip(self.position[1], 0, HEIGHT - 1)), int(uniform(0, WIDTH - 1))]
        self.sprite = Sprite(assets, self.size, self.local_color, population.camouflaged)

    def create_companion(self, assets: Assets) -> "MovingObject":
        """Return an object that moves beside this one, so that the network learns the gap between them."""
        companion = copy.copy(self)
        companion.position = self.position + self.size * (
            uniform(0.25, 0.6) * self.direction + sample_gaussian(0.1, 2)
        )
        companion.sprite = Sprite(assets, self.size, self.local_color, self.sprite.is_camouflaged)
        companion.phase = uniform(0, 6)
        return companion

    def is_visible(self) -> bool:
        margin = 0.55 * self.size
        return bool(
            -margin < self.position[0] < WIDTH + margin and -margin < self.position[1] < HEIGHT + margin
        )

    def advance(self) -> None:
        if self.stop_frames:
            self.stop_frames -= 1
            self.phase += gauss(0, self.sway)
            self.position += sample_gaussian(self.sway, 2)
            return
        self.position += self.speed * self.direction
        self.phase += min(7 * self.speed / self.size, 1)
        self.size = max(self.size * math.exp(self.growth * min(self.speed, 1) * (self.size < 130)), 1.3)
        if sample_bernoulli(self.stop_probability):
            self.stop_frames = int(sample_log_uniform(10, 900))
            self.direction = self.direction * choice([1, 1, -1])

    def render(self, has_motion_blur: bool) -> Layer | None:
        """Return the part inside the frame, if any."""
        x, y = self.position - self.size / 2
        left, right = max(int(x) - 3, 0), min(int(x + self.size) + 4, WIDTH)
        top, bottom = max(int(y) - 2, 0), min(int(y + self.size) + 3, HEIGHT)
        if right <= left or bottom <= top:
            return None
        sprite, side = self.sprite.render(self.phase), max(round(self.size), 2)
        interpolation = cv2.INTER_AREA if side < len(sprite) else cv2.INTER_LINEAR
        sprite = cv2.resize(sprite, (side, side), interpolation=interpolation)
        matrix = np.array([[self.size / side, 0, x - left], [0, self.size / side, y - top]])
        image = cv2.warpAffine(sprite, matrix, (right - left, bottom - top))
        if has_motion_blur and self.speed > 2 and not self.stop_frames:
            image = cv2.blur(image, (3, 1), borderType=cv2.BORDER_REPLICATE)
        return Layer(image, np.s_[top:bottom, left:right])

    def project(self, layer: Layer, image: Array, shear: float, scale: float) -> Array:
        """Return `image`, which is shaped as `layer`, projected onto the ground over the whole frame."""
        row = self.position[1] + self.size * self.sprite.ground_offset
        top, left = layer.window[0].start, layer.window[1].start
        matrix = [[1, shear, left + shear * (top - row)], [0, scale, row + scale * (top - row)]]
        return warp_affine(image, matrix, cv2.BORDER_CONSTANT)


def generate_objects(assets: Assets, plate: Array, population: Population) -> Iterator[list[MovingObject]]:
    """Yield the objects in each frame."""
    count = sum(sample_bernoulli(0.4) for _ in range(population.max_count))
    objects = [MovingObject(assets, plate, population, True) for _ in range(count)]
    while True:
        objects = [each for each in objects if each.is_visible()]
        if len(objects) < population.max_count and sample_bernoulli(population.arrival_probability):
            objects.append(MovingObject(assets, plate, population, False))
            if objects[-1].size > 5 and sample_bernoulli(0.15):
                objects.append(objects[-1].create_companion(assets))
        for each in objects:
            each.advance()
        yield objects


def add_objects(samples: Iterator[Sample], assets: Assets, population: Population) -> Iterator[Sample]:
    """Add moving objects. Their shadows and reflections are background."""
    shadow_depth, shadow_blur = uniform(0.08, 0.72) * sample_bernoulli(0.65), sample_log_uniform(0.3, 5)
    shear = gauss(0, 1)
    shadow_scale = choice([1, -1]) * sample_log_uniform(0.1, 0.9)
    shadow_tint = np.diag(np.array([1, 1 - uniform(0, 0.06), 1 - uniform(0, 0.18)], np.float32))
    reflectance, ambient_depth = (
        uniform(0.05, 0.3) * sample_bernoulli(0.15),
        uniform(0, 0.5) * sample_bernoulli(0.3),
    )
    has_motion_blur = sample_bernoulli(0.3)
    visibility = (
        (6 * sample_noise(sample_log_uniform(4, 20)) + 6).clip(0, 1) if sample_bernoulli(0.08) else None
    )
    frames_of_objects = None
    for image, plate, label, weight in samples:
        frames_of_objects = frames_of_objects or generate_objects(assets, plate, population)
        layers = [
            (each, layer) for each in next(frames_of_objects) if (layer := each.render(has_motion_blur))
        ]
        shadow = ZEROS
        for each, layer in layers:
            if shadow_depth and each.size > 4:
                shadow = np.maximum(
                    shadow, each.project(layer, cv2.extractChannel(layer.image, 3), shear, shadow_scale)
                )
            if reflectance and each.size > 8:
                image = composite_over(
                    reflectance * cv2.blur(each.project(layer, layer.image, 0, -1), (3, 5)), image
                )
        if shadow is not ZEROS:
            shadow = to_rgb(shadow_depth * cv2.GaussianBlur(shadow, (0, 0), shadow_blur))
            image = image * (1 - cv2.transform(shadow, shadow_tint))
        if layers and ambient_depth:
            occlusion = ZEROS.copy()
            occlusion[layers[0][1].window] = layers[0][1].image[..., 3]
            image = image * to_rgb(1 - ambient_depth * cv2.blur(cv2.blur(occlusion, (21, 21)), (21, 21)))
        if layers:
            image, label, weight = image.copy(), label.copy(), weight.copy()
        for each, (rgba, window) in layers:
            rgba = rgba if visibility is None else rgba * visibility[window][..., None]
            alpha = cv2.extractChannel(rgba, 3)
            image[window] = composite_over(rgba, image[window])
            if each.sprite.is_camouflaged:
                image[window] += to_rgb(alpha) * cv2.blur(plate[window], (7, 7))
            label[window] += alpha * (1 - label[window])
            np.maximum(weight[window], alpha, out=weight[window])
        yield Sample(image, plate, label, weight)


def add_camouflage(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Remove all or most of the objects' local mean difference from the plate, so that their texture remains."""
    sigma, strength = sample_log_uniform(1.2, 5), choice([1, 1, uniform(0.8, 1)])
    for image, plate, label, weight in samples:
        coverage = to_rgb(label)
        difference, area = (
            cv2.GaussianBlur(x, (0, 0), sigma) for x in (coverage * (image - plate), coverage)
        )
        yield Sample(image - strength * coverage * difference / (area + 1e-3), plate, label, weight)


def add_occluder(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Add large opaque shapes that sweep back and forth close to the lens. They are foreground."""
    alpha = (10 * (sample_noise(sample_log_uniform(12, 45)) + uniform(-0.6, 0.4))).clip(0, 1)
    shading = uniform(0.1, 0.5) * sample_noise(sample_log_uniform(6, 30)) + uniform(0, 0.12) * sample_noise(3)
    layer = np.dstack([(sample_color() * to_rgb(np.exp(shading))).clip(0, 255) * to_rgb(alpha), alpha])
    amplitude, periods = uniform(14, 40), [sample_log_uniform(3, 25) for _ in range(4)]
    for index, (image, plate, label, weight) in enumerate(samples):
        waves = [math.sin(index / period + phase) for phase, period in enumerate(periods)]
        matrix: Array = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT), 12 * waves[0], 1)
        matrix[:, 2] += amplitude * (waves[1] + 0.3 * waves[2]), 0.6 * amplitude * waves[3]
        moved = warp_affine(layer, matrix)
        coverage = moved[..., 3]
        yield Sample(
            composite_over(moved, image), plate, label + coverage * (1 - label), np.maximum(weight, coverage)
        )
