"""A sequence of frames with ground truth."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import gcd
from pathlib import Path

from torch import Tensor

from torchbgs.io.ground_truth import LabelEncoding, detect_encoding, read_ground_truth
from torchbgs.io.images import list_images, read_image
from torchbgs.io.sequences import list_series
from torchbgs.io.source import match_first_frame
from torchbgs.io.value_range import SAMPLED_FRAME_COUNT, ValueRange, estimate_value_range, stretch_values

WALLFLOWER_TRUTH_PREFIX = "hand_segmented"


@dataclass(frozen=True)
class LabelledVideo:
    """Iterates over `(frame, truth)` from the first frame to the last scored one.

    `frame` is (C,H,W). `truth` is int8 (1,H,W), or None if the frame is not scored. Files are read on first
    use, so a damaged video raises `OSError` or `ValueError` then, and not while a tree is searched.

    Attributes:
        name: the path in the dataset, such as "baseline/highway".
        frame_directory: holds the frames.
        truth_directory: holds the masks.
        range_path: a file with the numbers of the first and last scored frame.
        ground_truth: the label encoding; one of `ENCODINGS`.
        sparse_labels: whether masks may be missing in the range of `range_path`.
        value_range: the values of 16-bit frames that map to black and white. None estimates them.
        span: the fraction of the scored range to score.
        max_labels: the maximum number of frames to score in `span`.
        all_frames: whether the iteration continues past the last scored frame.
    """

    name: str
    frame_directory: Path
    truth_directory: Path
    range_path: Path | None = None
    ground_truth: str = "auto"
    sparse_labels: bool = False
    value_range: ValueRange | None = None
    span: tuple[float, float] = (0, 1)
    max_labels: int | None = None
    all_frames: bool = False

    def part(self, span: Sequence[float] = (0, 1), max_labels: int | None = None) -> "LabelledVideo":
        """Return the same video, scored on fewer frames.

        Args:
            span: the start and end, as fractions of the scored range.
            max_labels: the maximum number of scored frames, which are evenly spaced.

        Raises:
            ValueError: if an argument is out of range.
        """
        if max_labels is not None and not (isinstance(max_labels, int) and max_labels > 0):
            raise ValueError(f"labels must be a positive integer, got {max_labels}")
        match span:
            case [int() | float() as start, int() | float() as end] if 0 <= start < end <= 1:
                return replace(self, span=(start, end), max_labels=max_labels)
        raise ValueError(f"span must be [start,end] with 0 <= start < end <= 1, got {span}")

    @cached_property
    def frames(self) -> dict[int, Path]:
        """Every frame's file, by its number, in order."""
        return self._list_numbered_images(self.frame_directory, is_truth=False)

    @cached_property
    def truths(self) -> dict[int, Path]:
        """The mask of each scored frame, by that frame's number, in order."""
        numbers = list(self._truths_in_range)
        start, end = (numbers[0] + fraction * (numbers[-1] + 1 - numbers[0]) for fraction in self.span)
        numbers = [number for number in numbers if start <= number < end]
        if not numbers:
            raise ValueError(f"no ground truth lies in span={list(self.span)}")
        count = min(self.max_labels or len(numbers), len(numbers))
        selected = (numbers[(2 * index + 1) * len(numbers) // (2 * count)] for index in range(count))
        return {number: self._truths_in_range[number] for number in selected}

    @cached_property
    def encoding(self) -> LabelEncoding:
        """The label encoding. It is decided from the whole scored range, whatever `span` is."""
        is_lasiesta_layout = self.truth_directory.name == f"{self.frame_directory.name}-GT"
        return detect_encoding(self._truths_in_range.values(), self.ground_truth, is_lasiesta_layout)

    @cached_property
    def _truths_in_range(self) -> dict[int, Path]:
        frames = self.frames
        truths = align_numbers(self._list_numbered_images(self.truth_directory, is_truth=True), frames)
        first, last = _read_range(self.range_path) if self.range_path else (min(truths), max(truths))
        numbers = [number for number in truths if first <= number <= last]
        if not numbers:
            raise ValueError(f"no ground truth lies in the scored range, {first} to {last}")
        if missing := [number for number in numbers if number not in frames]:
            raise ValueError(
                f"found {len(numbers) - len(missing)} of {len(numbers)} scored frames: "
                f"{truths[missing[0]].name} has no frame in {self.frame_directory}"
            )
        if last > max(frames) + 1:  # SBI's ranges end one past the last frame
            raise ValueError(f"the frames end at {max(frames)}, but {self.range_path} expects {last}")
        if self.range_path and not self.sparse_labels:
            self._validate_coverage(numbers, range(max(first, min(frames)), min(last, max(frames)) + 1))
        return {number: truths[number] for number in numbers}

    def _validate_coverage(self, numbers: list[int], scored_range: range) -> None:
        """Reject a regular series of masks, one per frame or per n frames, that is incomplete."""
        step = gcd(*(later - earlier for earlier, later in pairwise(numbers))) or 1
        present = set(numbers)
        missing = [
            number for number in scored_range if (number - numbers[0]) % step == 0 and number not in present
        ]
        if not missing:
            return
        message = f"found masks for {len(numbers)} of the {len(scored_range)} frames in {self.range_path}"
        is_regular = len(numbers) > 2 and 4 * len(numbers) * step > numbers[-1] - numbers[0]
        if is_regular or 4 * len(numbers) >= len(scored_range):
            raise ValueError(
                f"{message}; frame {missing[0]} has none: restore it, or pass sparse_labels=true"
            )
        warnings.warn(f"{self.name}: {message}, and only those are scored", stacklevel=1)

    @cached_property
    def _value_range(self) -> ValueRange:
        def sample_frames() -> Iterator[Tensor]:
            paths = list(self.frames.values())
            with suppress(OSError, ValueError):  # the main pass reports it with the frame count
                yield from map(read_image, paths[:: max(1, len(paths) // SAMPLED_FRAME_COUNT)])

        return self.value_range or estimate_value_range(sample_frames())

    def __len__(self) -> int:
        last = max(self.truths)
        return sum(self.all_frames or number <= last for number in self.frames)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        first, encoding = self.read_first_frame(), self.encoding
        for index, (number, path) in zip(range(len(self)), self.frames.items()):
            try:
                frame = match_first_frame(stretch_values(read_image(path), self._value_range), first, path)
                if frame.dtype != first.dtype:
                    raise ValueError(f"{path} differs from the first frame in its bit depth")
                truth = None
                if truth_path := self.truths.get(number):
                    truth = read_ground_truth(truth_path, encoding)
                    _validate_mask_size(truth, first, truth_path)
            except (OSError, ValueError) as error:
                raise ValueError(f"read {index} of {len(self)} frames: {error}") from error
            yield frame, truth

    def read_first_frame(self) -> Tensor:
        """Return the first frame, (C,H,W)."""
        return stretch_values(read_image(next(iter(self.frames.values()))), self._value_range)

    def _list_numbered_images(self, directory: Path, is_truth: bool) -> dict[int, Path]:
        if not directory.is_dir():
            raise FileNotFoundError(
                f"the directory of {'masks' if is_truth else 'frames'} must be {directory}"
            )
        paths = list_images(directory)
        if self.frame_directory == self.truth_directory:
            paths = [
                path for path in paths if path.name.lower().startswith(WALLFLOWER_TRUTH_PREFIX) == is_truth
            ]
        elif paths:
            paths = list_series(directory)
        return index_by_number(paths, directory)


def index_by_number(paths: Sequence[Path], directory: Path) -> dict[int, Path]:
    """Return the images `paths` of `directory` by the last number in their names, in order.

    Raises:
        ValueError: if two have the same number, or none has one.
    """
    numbered: dict[int, Path] = {}
    for path in paths:
        for digits in re.findall(r"\d+", path.stem)[-1:]:
            if (duplicate := numbered.setdefault(int(digits), path)) != path:
                raise ValueError(f"{duplicate} and {path.name} end in the same number")
    if not numbered:
        raise ValueError(f"{directory} holds no numbered images")
    return dict(sorted(numbered.items()))


def align_numbers(masks: dict[int, Path], frames: dict[int, Path]) -> dict[int, Path]:
    """Return `masks` under the frames' numbers, if they are equally many and one counts from 0, one from 1."""
    if len(masks) != len(frames) or {min(masks), min(frames)} != {0, 1}:
        return masks
    offset = min(frames) - min(masks)
    return {number + offset: path for number, path in masks.items()}


def _read_range(path: Path) -> tuple[int, int]:
    text = path.read_text("utf-8-sig", errors="replace")
    match = re.fullmatch(r"\s*(\d+)[\s,;]+(\d+)\s*", text)
    if not match or int(match[1]) > int(match[2]):
        raise ValueError(f"{path} must hold the first and the last scored frame as UTF-8, got {text[:40]!r}")
    return int(match[1]), int(match[2])


def _validate_mask_size(mask: Tensor, first_frame: Tensor, path: Path) -> None:
    if mask.shape[1:] != first_frame.shape[1:]:
        actual, expected = (f"{image.shape[2]}x{image.shape[1]}" for image in (mask, first_frame))
        raise ValueError(f"{path} is {actual}, but the first frame is {expected}")
