"""Disturbances of real cameras, applied to CDnet footage. An alarm is a frame with a component of 25 pixels.

The footage is in FusionNet's training data, and the disturbances in this form are not.
"""

import functools

import av
import cv2
import numpy as np
import pytest
import torch

from torchbgs import FusionNet, Stream, mask_to_boxes

pytestmark = pytest.mark.slow

HEIGHT, WIDTH = 240, 320
Y, X = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
ONSET = 100
NOISE = np.random.default_rng(0).standard_normal((HEIGHT + 500, WIDTH + 500, 1), dtype=np.float32)


def get_noise(sigma, index):
    top, left = np.random.default_rng(index).integers(0, 500, 2)
    return sigma * NOISE[top : top + HEIGHT, left : left + WIDTH]


def compute_ramp(index, length, start=ONSET):
    return float(np.clip((index - start + 1) / length, 0, 1))


def to_grey(frame):
    return cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def to_uint8(frame):
    return np.clip(np.rint(frame), 0, 255).astype(np.uint8)


def draw_ellipse(x, y, half_width, half_height):
    return ((X - x) / half_width) ** 2 + ((Y - y) / half_height) ** 2 <= 1


def draw_glow(x, y, sigma_x, sigma_y):
    return np.exp(-(((X - x) / sigma_x) ** 2 + ((Y - y) / sigma_y) ** 2) / 2)[..., None]


def shift_after_onset(image, index, distance):
    matrix = np.float32([[1, 0, distance * (index >= ONSET)], [0, 1, distance // 2 * (index >= ONSET)]])
    return cv2.warpAffine(image, matrix, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)


def tear_at_onset(frame, index):
    return np.where(Y[..., None] >= 32, 128, frame) if index == ONSET else frame


def add_rain(frame, index):
    generator, drops = np.random.default_rng(index), np.zeros((HEIGHT, WIDTH), np.uint8)
    for x, y in generator.integers(0, (WIDTH, HEIGHT), (generator.poisson(6) * (index >= ONSET), 2)).tolist():
        cv2.line(drops, (x, y), (x + 3, y + 18), int(generator.integers(30, 90)), 1, cv2.LINE_AA)
    return 0.4 * to_grey(frame) + drops[..., None] + get_noise(2, index)


@functools.cache
def read_frame(directory, number):
    return cv2.imread(str(directory / f"input/in{number:06d}.jpg"), cv2.IMREAD_COLOR_RGB)[:HEIGHT, :WIDTH]


@pytest.fixture(scope="module")
def get_street(data):
    """A function from the frame index to an empty street, played back and forth."""
    directory = data / "cdnet/shadow/busStation"
    return lambda index: read_frame(directory, 1 + abs((index + 149) % 298 - 149)).astype(np.float32)


@pytest.fixture(scope="module")
def traffic(data):
    """Frames of a busy road, their labels, and the F-measure without a disturbance."""
    directory, numbers = data / "cdnet/baseline/highway", range(600, 950)
    frames = [read_frame(directory, number) for number in numbers]
    labels = [cv2.imread(str(directory / f"groundtruth/gt{number:06d}.png"), 0) for number in numbers]
    return frames, labels, score_after_recovery(frames, labels)


def compute_masks(frames):
    stream = Stream(FusionNet(), compile=True)
    return np.stack([stream(torch.from_numpy(to_uint8(each)).permute(2, 0, 1))[0].numpy() for each in frames])


def count_alarms(masks):
    return sum(len(mask_to_boxes(torch.from_numpy(mask), 25)[0]) > 0 for mask in masks)


def compute_f_measure(masks, positive, negative):
    true_positives = (masks & positive).sum()
    return 2 * true_positives / (true_positives + (masks & negative).sum() + positive.sum())


def score_after_recovery(frames, labels):
    labels = np.stack(labels)[ONSET + 50 :]
    return compute_f_measure(compute_masks(frames)[ONSET + 50 :], labels == 255, labels <= 50)


INFRARED_LAMP, PORCH_LAMP = 0.45 + 0.9 * draw_glow(160, 150, 110, 90), draw_glow(200, 170, 60, 40)
SUNLIT = cv2.GaussianBlur((Y > 190 - 0.25 * X).astype(np.float32), (0, 0), 6)[..., None]
TINT = np.float32([1.2, 1, 0.8])
# The disturbance of a frame at an index, the first frame that counts, and the alarms allowed.
EMPTY_SCENES = {
    "control": (lambda frame, index: frame, 0, 10),
    "light_dims": (lambda frame, index: frame * (1 - 0.6 * compute_ramp(index, 1)), ONSET, 10),
    "light_clips": (lambda frame, index: frame * (1 + 0.8 * compute_ramp(index, 10)), ONSET, 10),
    "infrared": (lambda frame, index: to_grey(frame) if index >= ONSET else frame, ONSET, 10),
    "infrared_lamp": (
        lambda frame, index: INFRARED_LAMP * to_grey(frame) if index >= ONSET else frame,
        ONSET,
        10,
    ),
    "white_balance": (
        lambda frame, index: frame * TINT if index >= ONSET and index // 25 % 2 == 0 else frame,
        ONSET,
        10,
    ),
    "flicker": (
        lambda frame, index: (
            frame * (1 + 0.08 * (index >= ONSET) * np.sin(2 * np.pi * (Y / 80 - index / 30)))[..., None]
        ),
        ONSET,
        10,
    ),
    "cloud": (lambda frame, index: frame * (1 - 0.35 * draw_glow(4 * index - 650, 120, 80, 200)), ONSET, 10),
    "sun": (lambda frame, index: frame * (1 + 0.35 * compute_ramp(index, 50) * SUNLIT), ONSET, 10),
    "porch_lamp": (
        lambda frame, index: frame * (0.3 + 0.6 * (index >= ONSET) * PORCH_LAMP) + get_noise(2, index),
        ONSET,
        25,
    ),
    "black_first_frame": (lambda frame, index: frame * (index > 0), 0, 10),
    "fade_in": (lambda frame, index: frame * compute_ramp(index, 25, 1), 25, 10),
    "torn_frame": (tear_at_onset, ONSET, 2),
    "gain_jump": (
        lambda frame, index: 0.3 * to_grey(frame) + get_noise(8 if index >= ONSET else 2, index),
        ONSET,
        10,
    ),
    "rain": (add_rain, ONSET, 30),
} | {f"shift_{n}": (functools.partial(shift_after_onset, distance=n), ONSET, 25) for n in (2, 4, 8, 20)}


@pytest.mark.parametrize("name", EMPTY_SCENES)
def test_an_empty_scene_raises_few_alarms(get_street, name):
    disturb, start, allowed = EMPTY_SCENES[name]
    assert (
        count_alarms(compute_masks(disturb(get_street(index), index) for index in range(400))[start:])
        <= allowed
    )


@pytest.mark.parametrize(("gain", "sigma", "rate"), [(1, 2, "60k"), (0.4, 6, "60k"), (0.4, 6, "200k")])
def test_a_low_bit_rate_raises_few_alarms(get_street, tmp_path, gain, sigma, rate):
    options = {
        "threads": "1",
        "preset": "veryfast",
        "g": "50",
        "bf": "0",
        "b": rate,
        "maxrate": rate,
        "bufsize": rate,
    }
    with av.open(tmp_path / "video.mp4", "w") as container:
        track = container.add_stream("libx264", 25, options, width=WIDTH, height=HEIGHT, pix_fmt="yuv420p")
        for index in range(400):
            pixels = to_uint8(gain * get_street(index) + get_noise(sigma, index))
            container.mux(track.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(track.encode())
    with av.open(tmp_path / "video.mp4") as container:
        masks = compute_masks(frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))
    assert count_alarms(masks) <= 20


@pytest.mark.parametrize("name", ["infrared", "fade_in", "torn_frame", "shift_4"])
def test_traffic_keeps_its_f_measure(traffic, name):
    (frames, labels, undisturbed), disturb = traffic, EMPTY_SCENES[name][0]
    labels = [disturb(each, index) for index, each in enumerate(labels)] if name == "shift_4" else labels
    frames = (disturb(each.astype(np.float32), index) for index, each in enumerate(frames))
    assert score_after_recovery(frames, labels) >= undisturbed - 0.05


def test_a_four_pixel_object_is_found(get_street):
    dots = np.stack(
        [(index <= X) & (index + 4 > X) & (Y >= 171) & (Y < 175) & (index >= ONSET) for index in range(250)]
    )
    masks = compute_masks(
        get_street(index) + get_noise(2, index) - 80 * dot[..., None] for index, dot in enumerate(dots)
    )
    assert (masks & dots)[ONSET:].any((1, 2)).mean() >= 0.9


FLOOR = np.repeat(170 + 20 * draw_glow(160, 120, 120, 120), 3, axis=2)
# The frame count, the object's mask at an index, its colour, the background, the noise, and the first scored frame.
OBJECT_SCENES = {
    "black_at_night": (
        300,
        lambda index: draw_ellipse(1.5 * (index - ONSET) - 10, 170, 12, 7),
        14,
        lambda frame: 0.3 * to_grey(frame),
        3,
        ONSET,
    ),
    "plain_truck": (
        400,
        lambda index: (0.5 * (index - ONSET) > X) & (abs(Y - 130) < 85),
        np.float32([70, 110, 80]),
        lambda frame: frame,
        2,
        ONSET,
    ),
    "sleeps": (
        1400,
        lambda index: draw_ellipse(min(4 * (index - 50), 160), 120, 16, 9),
        50,
        lambda frame: FLOOR,
        2,
        ONSET,
    ),
    "leaves_a_ghost": (
        280,
        lambda index: draw_ellipse(60 + max(index - 50, 0), 120, 16, 9),
        50,
        lambda frame: FLOOR,
        2,
        135,
    ),
}


@pytest.mark.parametrize("name", OBJECT_SCENES)
def test_a_difficult_object_is_found(get_street, name):
    frame_count, draw_object, color, get_background, sigma, start = OBJECT_SCENES[name]
    truth = np.stack([draw_object(index) for index in range(frame_count)])
    frames = (
        np.where(body[..., None], color, get_background(get_street(index))) + get_noise(sigma, index)
        for index, body in enumerate(truth)
    )
    assert compute_f_measure(compute_masks(frames)[start:], truth[start:], ~truth[start:]) >= 0.8


@pytest.fixture(scope="module")
def paste_person(data, get_street):
    """A function that returns the street at an index with a real person at column x, and the person's mask."""
    directory = data / "sbi/CaVignal"
    pixels = cv2.imread(str(min(directory.glob("input/*"))), cv2.IMREAD_COLOR_RGB)
    person = np.dstack([pixels, cv2.imread(str(min(directory.glob("groundtruth/*"))), 0)])

    def paste(index, x):
        moved = cv2.warpAffine(person, np.float32([[1, 0, x], [0, 1, 90]]), (WIDTH, HEIGHT))
        mask = moved[..., 3] > 127
        return np.where(mask[..., None], moved[..., :3], get_street(index)), mask

    return paste


def test_a_person_who_stands_for_a_minute_stays_foreground(paste_person):
    masks = compute_masks(paste_person(index, min(3 * index - 150, 120))[0] for index in range(90 + 1500))
    assert masks[-25:, paste_person(0, 120)[1]].mean() > 0.9


def test_a_ghost_is_gone_within_25_frames(paste_person):
    # The person stands in the first 100 frames, and has left that position 20 frames later.
    masks = compute_masks(paste_person(index, 60 + 3 * max(index - 100, 0))[0] for index in range(160))
    ghost = paste_person(0, 60)[1]
    assert not (ghost & paste_person(120, 120)[1]).any()
    assert count_alarms(masks[145:] & ghost) == 0
