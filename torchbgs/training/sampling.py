"""Random scalars, colours and noise fields on the training grid. Lengths are in cells, and times in frames."""

import random
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

HEIGHT, WIDTH = 96, 128
Y, X = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
ZEROS, ONES = np.zeros((HEIGHT, WIDTH), np.float32), np.ones((HEIGHT, WIDTH), np.float32)
NOISE_BANK = np.random.default_rng(0).standard_normal((700, 700, 3), dtype=np.float32)

# The one source of randomness. Each data loader worker seeds it.
generator = random.Random()
uniform, gauss, choice, randint = generator.uniform, generator.gauss, generator.choice, generator.randint


class Sample(NamedTuple):
    """One frame of a scene, in float32.

    Attributes:
        image: RGB from 0 to 255, (HEIGHT,WIDTH,3).
        plate: the image without objects, shadows, background motion or noise.
        label: foreground coverage from 0 to 1, (HEIGHT,WIDTH).
        weight: the loss weight from 0 to 1, (HEIGHT,WIDTH).
    """

    image: Array
    plate: Array
    label: Array
    weight: Array


def sample_bernoulli(probability: float) -> bool:
    return generator.random() < probability


def sample_log_uniform(low: float, high: float) -> float:
    return low * (high / low) ** generator.random()


def sample_gaussian(sigma: float, count: int) -> Array:
    return np.array([gauss(0, sigma) for _ in range(count)], np.float32)


def sample_color() -> Array:
    saturation = choice([0.02, 0.06, 0.15, 0.45])
    return (255 * uniform(0.03, 1) ** 1.6 * np.exp(sample_gaussian(saturation, 3))).clip(0, 255)


def sample_color_matrix() -> Array:
    """Return a 3x3 matrix that changes white balance and saturation, and may permute the channels."""
    order = generator.sample(range(3), 3) if sample_bernoulli(0.35) else [0, 1, 2]
    saturation = choice([1, uniform(0.3, 1.5)])
    balance = np.diag(np.exp(sample_gaussian(0.08, 3)))[order]
    return (balance @ (saturation * np.eye(3) + (1 - saturation) / 3)).astype(np.float32)


def sample_noise(scale: float = 1, channels: int = 1, shape: tuple[int, int] = (HEIGHT, WIDTH)) -> Array:
    """Return unit noise with a correlation length of `scale`: (H,W) for one channel, else (H,W,channels)."""
    rows, columns = shape if scale <= 1 else (int(shape[0] / scale) + 2, int(shape[1] / scale) + 2)
    top, left = randint(0, 699 - rows), randint(0, 699 - columns)
    noise: Array = NOISE_BANK[top : top + rows, left : left + columns]
    noise = noise[..., 0] if channels == 1 else noise[..., :channels]
    return noise if scale <= 1 else cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC)


def to_rgb(plane: Array) -> Array:
    """Repeat `plane` in three channels, which is several times faster than NumPy's broadcasting."""
    return cv2.cvtColor(plane, cv2.COLOR_GRAY2RGB)


def to_luma(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def to_uint8(image: Array) -> Array:
    return cv2.convertScaleAbs(np.maximum(image, 0))


def warp_affine(image: Array, matrix: Any, border: int = cv2.BORDER_REFLECT) -> Array:
    return cv2.warpAffine(image, np.array(matrix, np.float32), (WIDTH, HEIGHT), borderMode=border)


def reflect_index(index: int, count: int) -> int:
    """Map 0, 1, 2, ... to 0, 1, ..., count - 1, count - 2, ..., 0, 1, ..."""
    return abs((index + count - 1) % (2 * count - 2) - count + 1)


class Transition:
    """A function of the frame index that ramps from 0 to 1 and may alternate.

    Args:
        probability: that the transition occurs at all. Otherwise the function is 0.
        frame_count: the scene's length.
        max_ramp: the longest ramp. Half of the transitions take `min_ramp`.
    """

    def __init__(
        self, probability: float, frame_count: int, max_ramp: float = 80, min_ramp: float = 1
    ) -> None:
        self.start = (
            uniform(5, 0.8 * min(frame_count, 300)) if sample_bernoulli(probability) else float("inf")
        )
        self.ramp = choice([min_ramp, sample_log_uniform(min_ramp, max_ramp)])
        self.period = choice([max(sample_log_uniform(20, 150), self.ramp), 1e6])

    def __call__(self, index: int) -> float:
        if index < self.start:
            return 0.0
        cycle, phase = divmod(index - self.start + 1, self.period)
        value = min(phase / self.ramp, 1)
        return 1 - value if cycle % 2 else value
