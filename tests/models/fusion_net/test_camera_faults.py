"""Camera faults in H.264 files, through the pipeline at its defaults.

An object must get a box in 90% of its frames, and few frames may have a false box.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

import av
import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from torchbgs import FusionNet
from torchbgs.pipeline import SegmentOptions, iterate_results

pytestmark = pytest.mark.slow

HEIGHT, WIDTH = 240, 320
RADIUS = np.hypot(*(np.mgrid[:HEIGHT, :WIDTH] - np.array([HEIGHT, WIDTH])[:, None, None] / 2))[
    ..., None
].astype(np.float32)
TEXTURE = cv2.GaussianBlur(np.random.default_rng(1).normal(0, 60, (HEIGHT, WIDTH)), (0, 0), 2)[..., None]


def get_default_box(index):
    left = 70 + 4 * (index - 110)
    return (left, 130, left + 24, 178) if 110 <= index < 150 else None


def get_small_box(index, size):
    left = 100 + (index - 40) // 2
    return (left, 100, left + size, 100 + size) if index >= 40 else None


def get_fast_box(index):
    left = 20 + 35 * (index - 110)
    return (left, 150, left + 12, 156) if 110 <= index < 118 else None


def get_slow_box(index):
    return (0, 60, (index - 20) // 2, 220) if index >= 28 else None


@dataclass
class Case:
    transform: Callable = lambda image, index: image
    get_box: Callable = get_default_box
    brightness: float | None = 1  # of the road; None is a plain night sky
    object_color: tuple = (170, 60, 50)
    frame_count: int = 160
    frame_rate: Fraction = Fraction(25)
    noise_sigma: float = 2
    encoder_options: dict = field(default_factory=dict)
    suffix: str = ".mp4"
    duplicate_range: range = range(0)
    timestamp_step: int = 1
    skipped_packet_count: int = 0
    audio_track_count: int = 0
    max_false_frames: int = 5


def draw_timestamp(image, index, font_scale=0.45, thickness=1):
    image, text = image.clip(0, 255).astype(np.uint8), f"2020-01-01 12:00:{index // 25:02d}"
    origin = (6, int(40 * font_scale))
    return cv2.putText(
        image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, (255,) * 3, thickness, cv2.LINE_AA
    )


def switch_to_grey(image, index):
    return image if index < 50 else cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def switch_to_infrared(image, index):
    if index < 50:
        return image * 0.5
    return (
        switch_to_grey(image, index)
        * (1.1 - 0.7 * (RADIUS / 200) ** 2)
        * (1 + 0.8 * np.exp(-(index - 50) / 5))
    )


def replace_frames(indices, value):
    return lambda image, index: np.full_like(image, value) if index in indices else image


def blur_for_autofocus(image, index):
    return (
        cv2.GaussianBlur(image, (0, 0), 2.5 * np.sin(np.pi * (index - 50) / 20)) if 50 < index < 70 else image
    )


def translate_permanently(image, index):
    matrix = np.float32([[1, 0, 4 * (index >= 30)], [0, 1, 2 * (index >= 30)]])
    return cv2.warpAffine(image, matrix, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE)


FAST_OBJECT = {"get_box": get_fast_box, "brightness": 0.25, "object_color": (70,) * 3, "noise_sigma": 5}
CASES = {
    "control": Case(),
    "timestamp": Case(draw_timestamp),
    "timestamp_large": Case(partial(draw_timestamp, font_scale=0.8, thickness=2)),
    "grey_switch": Case(switch_to_grey),
    "infrared_switch": Case(switch_to_infrared),
    "grey_dropout": Case(replace_frames(range(50, 60), 128)),
    "grey_start": Case(replace_frames(range(10), 128)),
    "black_start": Case(replace_frames(range(1), 0)),
    "fade_in": Case(lambda image, index: image * min(1, index / 25), max_false_frames=25),
    "overexposed_start": Case(lambda image, index: image * (1 + 2 * np.exp(-index / 8))),
    "autofocus": Case(blur_for_autofocus),
    "shifted_frame": Case(lambda image, index: np.roll(image, 62 * (index == 50), axis=1)),
    "camera_translation": Case(translate_permanently, max_false_frames=25),
    "flash": Case(lambda image, index: image * (1.2 if index in (40, 41, 70) else 0.4)),
    "fisheye": Case(lambda image, index: image * (RADIUS < 118) * (0.7 if index >= 50 else 1)),
    "small_object_3": Case(get_box=partial(get_small_box, size=3), brightness=None, object_color=(220,) * 3),
    "small_object_6": Case(get_box=partial(get_small_box, size=6), brightness=None, object_color=(220,) * 3),
    "fast_object": Case(**FAST_OBJECT),
    "night_noise_lossless": Case(**FAST_OBJECT, encoder_options={"crf": "0"}),
    "slow_object": Case(get_box=get_slow_box, frame_count=340),
    "keyframe_pulse": Case(
        brightness=0.4,
        noise_sigma=6,
        encoder_options={"crf": "32", "g": "25", "bf": "0"},
        max_false_frames=15,
    ),
    "keyframe_pulse_daylight": Case(encoder_options={"crf": "28", "g": "25", "bf": "0"}),
    "duplicate_frames": Case(duplicate_range=range(1, 80), noise_sigma=4),
    "low_frame_rate": Case(frame_rate=Fraction(1)),
    "time_lapse": Case(frame_rate=Fraction(1, 2)),
    "null_frames": Case(
        suffix=".avi", frame_rate=Fraction(60), timestamp_step=2, encoder_options={"bf": "0"}
    ),
    "missing_keyframe": Case(
        suffix=".avi", skipped_packet_count=10, encoder_options={"g": "25", "bf": "0", "sc_threshold": "0"}
    ),
    "audio_first": Case(audio_track_count=2),
}


def render_frame(case, road, index, generator):
    image = np.full_like(road, 20) if case.brightness is None else road * case.brightness
    if box := case.get_box(index):
        left, top, right, bottom = box
        image[top:bottom, left:right] = case.object_color + TEXTURE[: bottom - top, -(right - left) :]
    image = case.transform(image, index).astype(np.float32)
    if np.ptp(image) > 0 or case.brightness is None:  # a blank frame has no sensor noise
        image += case.noise_sigma * generator.standard_normal((HEIGHT, WIDTH, 1), dtype=np.float32)
    return image.round().clip(0, 255).astype(np.uint8)


def write_video(case, road, path):
    generator, options = (
        np.random.default_rng(0),
        {"preset": "veryfast", "threads": "1", "crf": "23"} | case.encoder_options,
    )
    with av.open(path, "w") as container:
        audio_tracks = [
            container.add_stream("aac", 48000, layout="mono") for _ in range(case.audio_track_count)
        ]
        track = container.add_stream(
            "libx264", case.frame_rate, options, width=WIDTH, height=HEIGHT, pix_fmt="yuv420p"
        )
        packets = []
        for index in range(case.frame_count):
            if index not in case.duplicate_range:
                image = render_frame(case, road, index, generator)
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = index * case.timestamp_step, 1 / case.frame_rate
            packets += track.encode(frame)
        for packet in (packets + track.encode())[case.skipped_packet_count :]:
            packet.pts -= case.skipped_packet_count
            packet.dts -= case.skipped_packet_count
            container.mux(packet)
        for audio_track in audio_tracks:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8 * 48000), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux(audio_track.encode(silence) + audio_track.encode())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_the_object_gets_a_box_and_little_else_does(name, data, tmp_path):
    case, path = CASES[name], tmp_path / f"video{CASES[name].suffix}"
    road = cv2.imread(str(data / "cdnet/baseline/highway/input/in000470.jpg"), cv2.IMREAD_COLOR_RGB)
    write_video(case, road.astype(np.float32), path)
    frames_of_boxes = [
        result.boxes for result in iterate_results(path, FusionNet(), SegmentOptions(compile=True))
    ]
    assert len(frames_of_boxes) >= case.frame_count - 25 * bool(case.skipped_packet_count)
    detected, false_frame_count = [], 0
    for index, boxes in enumerate(frames_of_boxes, case.frame_count - len(frames_of_boxes)):
        expected = case.get_box(index)
        overlaps = box_iou(boxes, torch.tensor([expected or (0, 0, 0, 0)]))
        detected += [bool((overlaps >= 0.3).any())] if expected else []
        false_frame_count += bool((overlaps < 0.05).any())
    assert np.mean(detected) >= 0.9
    assert false_frame_count <= case.max_false_frames
