"""The real footage, photos and cut-outs that scenes are composed from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from torchbgs.training.sampling import (
    HEIGHT,
    WIDTH,
    Array,
    choice,
    generator,
    randint,
    sample_color_matrix,
    sample_log_uniform,
)

PLATE_INTERVAL = 60
# Labelled sequences are resized to about this many pixels, where one pixel stands for one cell.
CLIP_AREA = 28_000


class Clip(NamedTuple):
    """A labelled video, in uint8.

    Attributes:
        frames: RGB, (T,H,W,3).
        labels: foreground coverage and loss weight, (T,H,W,2).
        plates: the clean background, one for every PLATE_INTERVAL frames.
    """

    frames: Array
    labels: Array
    plates: Array


@dataclass
class Assets:
    """The training data.

    Attributes:
        clips, clip_weights: the videos, and how often each is sampled.
        static_clips: those with objects on a static background, whose objects can be pasted elsewhere.
        photos, cutouts: RGB images, and RGBA images of objects.
    """

    clips: list[Clip]
    clip_weights: list[float]
    static_clips: list[Clip]
    photos: list[Array]
    cutouts: list[Array]

    def sample_clip(self) -> Clip:
        return generator.choices(self.clips, self.clip_weights)[0]

    def sample_photo(self, height: int = HEIGHT, width: int = WIDTH) -> Array:
        """Return a random crop in float32, flipped and recoloured."""
        image = choice(self.photos)
        zoom = min(sample_log_uniform(0.8, 4), image.shape[0] / height, image.shape[1] / width)
        rows, columns = int(height * zoom), int(width * zoom)
        top, left = randint(0, image.shape[0] - rows), randint(0, image.shape[1] - columns)
        crop = image[top : top + rows, left : left + columns]
        crop = cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA)
        flipped = crop[:: choice([1, 1, -1]), :: choice([1, -1])]
        return cv2.transform(flipped.astype(np.float32), sample_color_matrix())


def estimate_plate(frames: Array, labels: Array, fallback: Array) -> Array:
    stride = max(len(frames) // 21, 1)
    is_covered = labels[::stride, ..., :1] > 0
    samples = np.where(is_covered, fallback, frames[::stride])
    return np.median(samples, 0).astype(np.uint8)


def create_clip(frames: Array, labels: Array) -> Clip:
    stride = max(len(frames) // 100, 1)
    visible = labels[::stride, ..., :1] == 0
    mean = ((frames[::stride] * visible).sum(0) / visible.sum(0).clip(1)).astype(np.uint8)
    plate = estimate_plate(frames, labels, mean)
    windows = [slice(max(start - 70, 0), start + 130) for start in range(0, len(frames), PLATE_INTERVAL)]
    return Clip(frames, labels, np.stack([estimate_plate(frames[w], labels[w], plate) for w in windows]))


def has_static_background(clip: Clip) -> bool:
    """Return whether the clip has objects, and elsewhere differs from its plates by under 4 levels on average."""
    frames, labels = clip.frames[::PLATE_INTERVAL], clip.labels[::PLATE_INTERVAL]
    errors = np.abs(frames.astype(np.int16) - clip.plates)[labels[..., 0] == 0]
    return bool(clip.labels[..., 0].any() and errors.mean() < 4)


def read_packed_clips(directory: Path) -> Iterator[tuple[str, Clip]]:
    """Yield each `NAME.mkv`, with the array `labels` from `NAME.npz`."""
    for path in sorted(directory.rglob("*.mkv")):
        labels, capture = np.load(path.with_suffix(".npz"))["labels"], cv2.VideoCapture(str(path))
        frames = np.stack([capture.read()[1][..., ::-1] for _ in labels])
        yield path.relative_to(directory).with_suffix("").as_posix(), create_clip(frames, labels)


def read_labelled_clips(directory: Path) -> Iterator[tuple[str, Clip]]:
    """Yield the labelled frames of each sequence that `torchbgs evaluate` finds in `directory`."""
    from torchbgs.functional.frames import to_levels
    from torchbgs.io.datasets import find_videos
    from torchbgs.metrics import FOREGROUND, IGNORED

    for video in find_videos(directory):
        frames: list[Array] = []
        labels: list[Array] = []
        for frame, truth in video:
            if truth is not None:
                scale = (CLIP_AREA / truth.numel()) ** 0.5
                image = to_levels(frame).expand(3, -1, -1).permute(1, 2, 0).numpy()
                label = 255 * np.dstack([truth.squeeze() == FOREGROUND, truth.squeeze() != IGNORED])
                for images, each in [(frames, image), (labels, label)]:
                    resized = cv2.resize(each.astype(np.uint8), None, None, scale, scale, cv2.INTER_AREA)
                    images.append(resized)
        if len(frames) < 2:
            raise ValueError(f"{video.name} must have at least 2 labelled frames, got {len(frames)}.")
        yield video.name, create_clip(np.stack(frames), np.stack(labels))


def load_assets(directory: Path, clip_weights: Mapping[str, float]) -> Assets:
    """Load the training data.

    Args:
        directory: labelled sequences, or packed clips if it holds `images.npz`. That file has encoded images
            under the keys `photoN` and `cutoutN`.
        clip_weights: sampling weights by clip name. The default is 1.

    Raises:
        ValueError: if `directory` holds no usable sequence.
    """
    images_path = directory / "images.npz"
    clips = dict(read_packed_clips(directory) if images_path.exists() else read_labelled_clips(directory))
    if not clips:
        raise ValueError(f"{directory} holds no labelled sequence.")
    photos = 4 * [clip.plates[0] for clip in clips.values()]
    cutouts: list[Array] = []
    for key, encoded in np.load(images_path).items() if images_path.exists() else []:
        image: Array = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))
        (photos if key.startswith("photo") else cutouts).append(image[..., [2, 1, 0, 3][: image.shape[2]]])
    weights = [clip_weights.get(name, 1) for name in clips]
    static_clips = [
        clip
        for clip, weight in zip(clips.values(), weights)
        if has_static_background(clip)
        for _ in range(round(weight))
    ]
    return Assets(list(clips.values()), weights, static_clips, photos, cutouts)
