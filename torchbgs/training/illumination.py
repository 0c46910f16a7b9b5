"""Changes of light and of the camera's exposure. All of them are background."""

import math
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from torchbgs.training.sampling import (
    HEIGHT,
    WIDTH,
    Array,
    Sample,
    Transition,
    X,
    Y,
    choice,
    gauss,
    sample_bernoulli,
    sample_gaussian,
    sample_log_uniform,
    sample_noise,
    to_rgb,
    uniform,
)

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def create_light_field() -> Callable[[int], Array]:
    """Return a function from the frame index to a spot, an edge or a blotchy field in [0, 1], which may drift."""
    kind, speed = choice(["spot", "spot", "edge", "noise"]), gauss(0, 2) * sample_bernoulli(0.35)
    x, y, angle, edge_width = uniform(0, WIDTH), uniform(0, HEIGHT), uniform(0, 7), sample_log_uniform(2, 20)
    radius_x, radius_y = sample_log_uniform(12, 90), sample_log_uniform(12, 90)

    def compute_field(index: int) -> Array:
        dx, dy = X - ((x + speed * index + 2 * WIDTH) % (5 * WIDTH) - 2 * WIDTH), Y - y
        if kind == "edge":
            return 0.5 + 0.5 * np.tanh((dx * math.cos(angle) + dy * math.sin(angle)) / edge_width)
        return np.exp(-((dx / radius_x) ** 2 + (dy / radius_y) ** 2) / 2)

    if speed and kind != "noise":
        return compute_field
    blotches = (0.5 + uniform(0.2, 0.6) * sample_noise(sample_log_uniform(10, 40))).clip(0, 1)
    field = blotches if kind == "noise" else compute_field(0)
    return lambda _: field


def add_local_light(samples: Iterator[Sample], frame_count: int) -> Iterator[Sample]:
    """Add lamps, clouds, and sunlight that gradually draws sharp shadows of the scenery."""
    lamp, lamp_gain, light_field = (
        Transition(0.25, frame_count),
        sample_log_uniform(0.45, 3),
        create_light_field(),
    )
    sun, sun_gain, is_setting = Transition(0.1, frame_count, 150, 20), uniform(0.2, 1), sample_bernoulli(0.5)
    sunlit = (sample_log_uniform(2, 25) * (sample_noise(sample_log_uniform(8, 50)) + uniform(0, 1))).clip(
        0, 1
    )
    for index, (image, plate, label, weight) in enumerate(samples):
        gains = [1 + (lamp_gain - 1) * lamp(index) * light_field(index)] if lamp(index) else []
        if math.isfinite(sun.start):
            gains.append((1 + sun_gain * abs(is_setting - sun(index)) * sunlit) / (1 + 0.6 * sun_gain))
        for gain in map(to_rgb, gains):
            image, plate = image * gain, plate * gain
        yield Sample(image, plate, label, weight)


def create_exposure_curve(frame_count: int) -> Callable[[int], float]:
    """Return a function from the frame index to the gain: steps, ramps, convergence at the start, and flashes."""
    level = choice([1, 1, uniform(0.7, 1.4), sample_log_uniform(0.2, 1)])
    change, change_gain = Transition(0.22, frame_count), sample_log_uniform(0.3, 2.2)
    start_error = (sample_log_uniform(0.15, 5) - 1) * sample_bernoulli(0.1)
    start_time, flash_gain = sample_log_uniform(2, 25), choice([sample_log_uniform(1.3, 4), uniform(0, 0.7)])
    flash_length, flash_probability = choice([1, 1, 2, 3, 8]), 0.025 * sample_bernoulli(0.06)
    flashes = {index for index in range(frame_count) if sample_bernoulli(flash_probability)}
    flashes = {index + offset for index in flashes for offset in range(flash_length)}

    def compute_gain(index: int) -> float:
        gain = (
            level
            * (1 + (change_gain - 1) * change(index))
            * (1 + start_error * math.exp(-index / start_time))
        )
        return gain * flash_gain if index in flashes else gain

    return compute_gain


def add_exposure(samples: Iterator[Sample], frame_count: int, camouflaged: bool) -> Iterator[Sample]:
    """Add gain, white balance, night mode, fades, flicker and the tone curve."""
    compute_gain, auto_exposure = (
        create_exposure_curve(frame_count),
        uniform(-0.8, 0.8) * sample_bernoulli(0.2),
    )
    white_balance, tint = Transition(0.12, frame_count), sample_gaussian(0.13, 3)
    night_mode, starts_at_night = Transition(0.12, frame_count, 1), sample_bernoulli(0.25)
    starts_at_night &= math.isfinite(night_mode.start)
    night_weights = (
        LUMA_WEIGHTS if sample_bernoulli(0.5) else LUMA_WEIGHTS + sample_gaussian(0.2, 3).clip(-0.1)
    )
    radius = np.hypot(X - gauss(WIDTH / 2, 12), Y - gauss(HEIGHT / 2, 12)) / 80
    vignette = (1 - uniform(0.2, 0.9) * radius**2).clip(0.1)
    night_field = choice([1 + 0 * radius, vignette, 0.45 + 0.9 * create_light_field()(0)])
    night_gain = to_rgb((night_field * choice([1, sample_log_uniform(0.5, 2.5)])).astype(np.float32))
    switch_error, switch_decay = choice([0, uniform(-0.6, 1.5)]), uniform(0.6, 0.93)
    flicker, band_height = uniform(0.01, 0.1) * sample_bernoulli(0.06), uniform(20, 300)
    fade_frames = sample_log_uniform(1, 50) * sample_bernoulli(0.1)
    fade_gain, fade_offset = choice([(0, 0), (0, 0), (0, 255), (0, uniform(0, 255)), (uniform(1.5, 4), 0)])
    is_grey = sample_bernoulli(0.13 + 0.6 * camouflaged)
    contrast = sample_log_uniform(0.08, 0.6) if sample_bernoulli(0.08 + 0.6 * camouflaged) else 1
    pivot, tone_change, gamma = uniform(60, 170), Transition(0.05, frame_count), sample_log_uniform(0.6, 1.6)
    auto_gain, transient, was_night = 1.0, 0.0, starts_at_night
    for index, (image, plate, label, weight) in enumerate(samples):
        auto_gain += 0.2 * (1 + auto_exposure * cv2.mean(label)[0] - auto_gain)
        is_night = (night_mode(index) > 0.5) != starts_at_night
        transient, was_night = switch_error if is_night != was_night else transient * switch_decay, is_night
        matrix = np.diag(
            compute_gain(index) * auto_gain * (1 + transient) * (1 + tint * white_balance(index))
        )
        if is_night or is_grey:
            matrix = np.tile(night_weights if is_night else LUMA_WEIGHTS, (3, 1)) @ matrix
        pair: Array = cv2.transform(np.concatenate([image, plate]), matrix).reshape(2, HEIGHT, WIDTH, 3)
        if is_night:
            pair *= night_gain
        if index < fade_frames:
            pair += (1 - index / fade_frames) * ((fade_gain - 1) * pair + fade_offset)
        if flicker:
            pair[0] *= to_rgb(1 + flicker * np.sin(2 * math.pi * (Y / band_height - index / 17)))
        pair = pair.clip(0, 255)
        if tone_change(index):
            pair = 255 * ((pair + 0.5) / 255.5) ** (1 + (gamma - 1) * tone_change(index))
        pair = pair if contrast == 1 else pivot + contrast * (pair - pivot)
        yield Sample(pair[0], pair[1], label, weight)
