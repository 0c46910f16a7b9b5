"""What a camera, its codec and its transport do to the image. All of it is background."""

import time
from collections.abc import Iterator

import cv2
import numpy as np

from torchbgs.training.sampling import (
    HEIGHT,
    WIDTH,
    ZEROS,
    Array,
    Sample,
    Transition,
    X,
    Y,
    choice,
    gauss,
    randint,
    sample_bernoulli,
    sample_gaussian,
    sample_log_uniform,
    sample_noise,
    to_luma,
    to_rgb,
    to_uint8,
    uniform,
    warp_affine,
)


def add_camera_motion(samples: Iterator[Sample], frame_count: int) -> Iterator[Sample]:
    """Add jitter, and displacements that persist."""
    displacement, final_offset = (
        Transition(0.2, frame_count, 5),
        sample_gaussian(sample_log_uniform(0.5, 16), 2),
    )
    final_angle, final_zoom = gauss(0, 1.5) * sample_bernoulli(0.4), gauss(0, 0.03) * sample_bernoulli(0.2)
    jitter, jitter_correlation = sample_log_uniform(0.05, 3) * sample_bernoulli(0.22), uniform(0, 0.8)
    jitter_axes = choice([1, np.array([uniform(0.2, 1), 1]), np.array([1, uniform(0.2, 1)])])
    jitter_angle, gust_period, offset = (
        uniform(0, 0.4) * sample_bernoulli(0.4),
        choice([1e9, uniform(8, 50)]),
        np.zeros(2),
    )
    for index, (image, plate, label, weight) in enumerate(samples):
        if jitter or displacement(index):
            amplitude = jitter * (1 + 0.9 * np.sin(index / gust_period))
            offset = jitter_correlation * offset + jitter_axes * sample_gaussian(amplitude, 2)
            center, angle, zoom = (
                (WIDTH / 2, HEIGHT / 2),
                final_angle * displacement(index),
                1 + final_zoom * displacement(index),
            )
            translation = np.column_stack([np.zeros((2, 2)), final_offset * displacement(index)])
            if displacement(index):
                plate = warp_affine(plate, cv2.getRotationMatrix2D(center, angle, zoom) + translation)
            translation[:, 2] += offset
            matrix = (
                cv2.getRotationMatrix2D(center, angle + gauss(0, jitter_angle * amplitude), zoom)
                + translation
            )
            image, label, weight = (warp_affine(plane, matrix) for plane in (image, label, weight))
        yield Sample(image, plate, label, weight)


def add_optics(samples: Iterator[Sample], frame_count: int) -> Iterator[Sample]:
    """Add defocus, sharpening, and rain in front of the lens."""
    defocus, max_blur = Transition(0.05, frame_count, 12), uniform(0.6, 2.2)
    sharpening = uniform(0.3, 1.5) * sample_bernoulli(0.15)
    rain, slant, streak_length, max_streaks = (
        Transition(0.07, frame_count),
        randint(-3, 3),
        randint(6, 14),
        randint(6, 20),
    )
    for index, (image, plate, label, weight) in enumerate(samples):
        if defocus(index):
            image, plate = (
                cv2.GaussianBlur(x, (0, 0), 0.1 + max_blur * defocus(index)) for x in (image, plate)
            )
        if rain(index):
            streaks = np.zeros((HEIGHT, WIDTH), np.uint8)
            for _ in range(randint(0, max_streaks)):
                x, y = randint(0, WIDTH), randint(-streak_length, HEIGHT)
                cv2.line(streaks, (x, y), (x + slant, y + streak_length), randint(8, 60), 1, cv2.LINE_AA)
            image = image + to_rgb(streaks)
        if sharpening:
            image, plate = (x + sharpening * (x - cv2.blur(x, (3, 3))) for x in (image, plate))
        yield Sample(image, plate, label, weight)


def add_sensor_noise(samples: Iterator[Sample], frame_count: int, max_sigma: float) -> Iterator[Sample]:
    noise, jump = sample_log_uniform(0.15, max_sigma), Transition(0.06, frame_count)
    scale, chroma_ratio = choice([1, 1, 1.5, 3]), choice([0, 0.3, 0.8])
    for index, sample in enumerate(samples):
        sigma = noise * (1 + 3 * jump(index))
        image = sample.image + to_rgb(sigma * sample_noise(scale))
        yield sample._replace(
            image=image + sigma * chroma_ratio * sample_noise(2, 3) if chroma_ratio else image
        )


def add_jpeg(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Compress at twice the grid's resolution, as for cells of 2x2 pixels."""
    parameters = [cv2.IMWRITE_JPEG_QUALITY, randint(35, 95)]
    for sample in samples:
        encoded = cv2.imencode(".jpg", cv2.resize(to_uint8(sample.image), None, fx=2, fy=2), parameters)[1]
        decoded = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.float32)
        yield sample._replace(image=cv2.resize(decoded, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA))


def add_block_skipping(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Imitate a low bit rate: a coarse keyframe, then only the blocks that changed."""
    threshold, keyframe_interval = sample_log_uniform(1.5, 7), randint(12, 80)
    for index, sample in enumerate(samples):
        if index % keyframe_interval == 0:
            reference = sample.image
            image = (
                reference + to_rgb(0.5 * threshold * sample_noise(2)) + 0.25 * threshold * sample_noise(6, 3)
            )
        else:
            change = to_luma(abs(sample.image - reference))
            change = cv2.resize(change, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
            coded = to_rgb(
                (change > threshold + np.median(change) / 2).astype(np.float32).repeat(4, 0).repeat(4, 1)
            )
            image, reference = (
                image + coded * (sample.image - image),
                reference + coded * (sample.image - reference),
            )
        yield sample._replace(image=image)


def add_blotches(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Add a codec's quantisation errors: faint blocks, flat or textured, that stay until a refresh."""
    blotches, amplitude, refresh_probability = ZEROS, uniform(0.7, 2.5), sample_log_uniform(0.005, 0.1)
    block_probability = sample_log_uniform(0.1, 1)
    for sample in samples:
        blotches = ZEROS.copy() if sample_bernoulli(refresh_probability) else blotches.copy()
        for _ in range(randint(1, 3) * sample_bernoulli(block_probability)):
            top, left = randint(0, HEIGHT - 2), randint(0, WIDTH - 2)
            window = np.s_[top : top + choice([2, 3, 4, 8]), left : left + choice([2, 4, 8, 12])]
            texture = sample_noise(choice([1, 2, 4]))[window].clip(-1.5, 1.5)
            blotches[window] = amplitude * choice([texture, np.full_like(texture, choice([-1, 1]))])
        yield sample._replace(image=sample.image + to_rgb(blotches))


def add_damaged_frames(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Add blank frames at the start, and frames that are torn below some row."""
    blank_count, blank_level = randint(1, 12) * sample_bernoulli(0.03), choice([128, 128, 0, 16, 255])
    damage_probability, has_damaged_start = 0.02 * sample_bernoulli(0.08), sample_bernoulli(0.04)
    for index, (image, plate, label, weight) in enumerate(samples):
        if index < blank_count:
            image, plate, label = np.full_like(image, blank_level), np.full_like(plate, blank_level), ZEROS
        elif sample_bernoulli(damage_probability) or (has_damaged_start and index == 0):
            row, shift, axis = max(randint(-30, 80), 0), randint(8, 100), choice([0, 1, 1])
            smeared = np.repeat(plate[row : row + 1], HEIGHT, 0)
            fills = [
                128 + 0 * plate,
                0 * plate,
                plate * 0 + (0, 135, 0),
                smeared,
                *[np.roll(plate, shift, axis)] * 2,
            ]
            image, label = image.copy(), label.copy()
            image[row:], label[row:] = choice(fills)[row:], 0
        yield Sample(image, plate, label, weight)


def add_border(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Add side bars, a letterbox, or the dark surround of a fisheye lens."""
    dx, dy = abs(X - WIDTH / 2), abs(Y - HEIGHT / 2)
    distance = choice([uniform(25, 60) - dx, uniform(28, 45) - dy, uniform(42, 70) - np.hypot(dx, dy)])
    inside = distance.clip(0, 1)
    inside_rgb = to_rgb(inside)
    border = (1 - inside_rgb) * choice([0, 0, 0, 16, uniform(0, 255)])
    for image, plate, label, weight in samples:
        yield Sample(image * inside_rgb + border, plate * inside_rgb + border, label * inside, weight)


def add_timestamp(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Add a burned-in clock."""
    font_scale, font = sample_log_uniform(0.5, 2.8), choice([0, 0, 2])
    row = choice([uniform(0, 10) + 6 * font_scale, HEIGHT - uniform(0, 10), uniform(6, HEIGHT)])
    pattern = choice(["%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%d/%m/%y %H:%M:%S"])
    period, start_seconds = choice([1, 5, 10, 15, 25, 25, 30]), randint(0, 2 * 10**9)
    color, outline, thickness = (
        choice([255, 255, 230, 10]),
        choice([0, 2]),
        round(uniform(1.5, 3.2) * font_scale),
    )
    text_width = cv2.getTextSize(time.strftime(pattern, time.gmtime(0)), font, font_scale, thickness)[0][0]
    # The seconds, which end the text, stay in view.
    origin = (round(4 * uniform(30, WIDTH)) - text_width, round(4 * row))
    for index, (image, plate, label, weight) in enumerate(samples):
        if index % period == 0:
            text = time.strftime(pattern, time.gmtime(start_seconds + index // period))
            canvas: Array = np.zeros((4 * HEIGHT, 4 * WIDTH), np.uint8)
            cv2.putText(canvas, text, origin, font, font_scale, 255, thickness)
            text_alpha, alpha = (
                to_rgb(cv2.resize(plane, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) / np.float32(255))
                for plane in (canvas, cv2.dilate(canvas, np.ones((3, 3)), iterations=outline))
            )
        image, plate = (plane * (1 - alpha) + color * text_alpha for plane in (image, plate))
        yield Sample(image, plate, label, weight)
