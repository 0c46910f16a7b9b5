"""Masks that another program wrote for labelled videos."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from torchbgs.io.ground_truth import read_ground_truth
from torchbgs.io.images import list_images, read_image
from torchbgs.io.labelled_video import LabelledVideo, align_numbers, index_by_number
from torchbgs.io.sequences import list_series

# The subdirectory that `segment` and `evaluate` write masks to, and the top of a CDnet submission.
WRAPPER_NAMES = ("", "masks", "results")
WHITE_SCORE = 4.0


def _list_candidates(root: Path, video: LabelledVideo, is_only_video: bool) -> Iterator[Path]:
    """Yield the directories that may hold the masks of `video`, those that match more of its path first."""
    parts = video.frame_directory.parts
    if parts[-1] != PurePosixPath(video.name).name:  # the frames are in a subdirectory such as input/
        parts = parts[:-1]
    for start in range(1, len(parts) + is_only_video):
        for wrapper in WRAPPER_NAMES:
            yield root.joinpath(wrapper, *parts[start:], "masks")
            yield root.joinpath(wrapper, *parts[start:])


def find_prediction_directories(
    root: Path, videos: Sequence[LabelledVideo]
) -> tuple[dict[str, Path], dict[str, str]]:
    """Find each video's masks under `root`, at the longest matching tail of the video's own path.

    Returns:
        The directory of each video that has one, and an error message for each other video, by name.

    Raises:
        NotADirectoryError: if `root` is not a directory.
    """
    if not root.is_dir():
        raise NotADirectoryError(f"predictions must be a directory of masks, got {root}")
    directories, failures = {}, {}
    for video in videos:
        candidates = _list_candidates(root, video, len(videos) == 1)
        if directory := next((path for path in candidates if path.is_dir() and list_images(path)), None):
            directories[video.name] = directory
        else:
            failures[video.name] = f"found no predictions: expected images in {root / video.name}"
    use_counts = Counter(directories.values())
    for name in [name for name, directory in directories.items() if use_counts[directory] > 1]:
        failures[name] = f"{directories.pop(name)} matches several videos: move these masks to {root / name}"
    return directories, failures


def _read_levels(path: Path) -> tuple[Tensor, int]:
    """Return the brightest channel, float (1,H,W), and the level of white."""
    image = read_image(path)
    return image.float().amax(0, keepdim=True), torch.iinfo(image.dtype).max


def _find_white_level(paths: Iterable[Path], directory: Path) -> int | None:
    """Return 1 for masks of zeros and ones, 255 for 8-bit levels in 16 bits, or None for the files' own range."""
    brightest = 0.0
    for path in paths:
        levels, white = _read_levels(path)
        if levels.max() > white / 2:
            return None
        brightest = max(brightest, levels.max().item())
    if brightest in (1, 255):
        return int(brightest)
    if brightest:
        warnings.warn(
            f"{directory}: no level is above half of white, so every mask is empty; the highest is {brightest:g}",
            stacklevel=1,
        )
    return None


def iterate_predictions(
    directory: Path, video: LabelledVideo, all_frames: bool = False
) -> Iterator[tuple[int, Tensor, Tensor | None]]:
    """Pair the masks in `directory` with the ground truth of `video`, by the rule for ground-truth masks.

    Args:
        directory: holds numbered images.
        video: the labelled video. Its frames are not decoded.
        all_frames: also yield the masks of frames that are not scored.

    Yields:
        The frame's number; the score (1,H,W), from -4 for black to 4 for white; and the truth or None.

    Raises:
        OSError, ValueError: if a scored frame has no mask, or a mask has no frame, another size, or is damaged.
    """
    paths = align_numbers(index_by_number(list_series(directory), directory), video.frames)
    if unmatched := [number for number in paths if number not in video.frames]:
        raise ValueError(
            f"{paths[unmatched[0]]} matches no frame: the frames are numbered {min(video.frames)} to "
            f"{max(video.frames)}"
        )
    if missing := [number for number in video.truths if number not in paths]:
        raise ValueError(
            f"{directory} has masks for {len(video.truths) - len(missing)} of {len(video.truths)} scored "
            f"frames; frame {missing[0]} has none"
        )
    white_level = _find_white_level(paths.values(), directory)
    for number in paths if all_frames else video.truths:
        levels, white = _read_levels(paths[number])
        truth = read_ground_truth(video.truths[number], video.encoding) if number in video.truths else None
        if truth is not None and truth.shape != levels.shape:
            actual, expected = (f"{image.shape[2]}x{image.shape[1]}" for image in (levels, truth))
            raise ValueError(f"{paths[number]} is {actual}, but its ground truth is {expected}")
        yield number, WHITE_SCORE * (2 * levels / (white_level or white) - 1), truth
