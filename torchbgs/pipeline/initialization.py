"""The background image that a stream starts from: estimated from the input, or given by the user."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import groupby, islice

import torch
from torch import Tensor

from torchbgs.io.images import read_image
from torchbgs.io.source import Source, format_shape
from torchbgs.models.initialization import (
    MAX_SAMPLE_COUNT,
    MIN_SAMPLE_COUNT,
    MIN_TRACKED_COUNT,
    estimate_background,
    get_sample_stride,
)
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.preprocessing import (
    PreprocessedFrame,
    estimate_frame_count,
    map_value_range,
    preprocess_frames,
    select_frames,
    to_model_input,
)
from torchbgs.utils.allocator import allocate_tensor

# The estimate reads this many frames from the start, so its cost does not grow with the input.
WINDOW_LENGTH = 600
MAX_SAMPLE_BYTES = 2**29


def plan_samples(frame_count: int, first: Tensor) -> tuple[int, int]:
    """Return the stride and the number of samples for a video of `frame_count` frames like `first`."""
    length = min(frame_count, WINDOW_LENGTH)
    max_count = min(max(MAX_SAMPLE_BYTES // first.nbytes, MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT)
    stride = get_sample_stride(length, max_count)
    return stride, len(range(0, length, stride))


def estimate_from_samples(samples: Iterable[Tensor], count: int, first: Tensor) -> Tensor | None:
    """Return the background from up to `count` frames like `first`, or None if too few can be read."""
    clip, read_count = allocate_tensor([count, *first.shape], first.dtype, first.device), 0
    # The main pass reports damage, after it has processed the frames before it.
    with suppress(OSError, ValueError):
        for slot, sample in zip(clip, samples):
            if sample.dtype != first.dtype:
                break
            slot.copy_(sample)
            read_count += 1
    return estimate_background(clip[:read_count]) if read_count >= MIN_SAMPLE_COUNT else None


def read_background(path: str, first: PreprocessedFrame, options: SegmentOptions) -> Tensor:
    """Return the user's image, converted as the frames are."""
    image = read_image(path)
    if image.shape[1:] != first.pixels.shape[1:]:
        raise ValueError(
            f"background={path} must have the frames' size, {format_shape(first.pixels.shape)}, "
            f"got {format_shape(image.shape)}"
        )
    # An 8-bit image, such as an earlier run's background.png, is already in the model's range.
    image = map_value_range(image, options) if image.dtype == torch.uint16 else image
    image = to_model_input(image, replace(options, grey=len(first.model_input) == 1))
    return image.expand_as(first.model_input)


class Lookahead:
    """An iterator over `frames` that can read ahead. A read error is raised at its position in the iteration."""

    def __init__(self, frames: Iterator[PreprocessedFrame]) -> None:
        self._frames = frames
        self._buffer: deque[PreprocessedFrame] = deque()
        self._error: Exception | None = None

    def peek_frames(self, count: int) -> list[PreprocessedFrame]:
        """Return the next `count` frames, or as many as can be read, without consuming them."""
        try:
            self._buffer.extend(islice(self._frames, max(0, count - len(self._buffer))))
        except (OSError, ValueError) as error:
            self._error = error
        return list(islice(self._buffer, count))

    def __iter__(self) -> Iterator[PreprocessedFrame]:
        while self._buffer:
            yield self._buffer.popleft()
        if self._error:
            raise self._error
        yield from self._frames


def get_initial_background(
    source: Source, first: PreprocessedFrame, options: SegmentOptions, lookahead: Lookahead | None = None
) -> Tensor | None:
    """Return the image for `Stream.start_from`, or None to start from the first frame.

    Args:
        source, options: the input and its settings.
        first: the first frame of the main pass.
        lookahead: the main pass from `first` on, if its frames hold no source pixels. A scan then takes its
            samples from there, and decodes them once.

    Raises:
        ValueError: if `options.background` names an image that is unreadable or has another size.
    """
    if options.background_path:
        return read_background(options.background_path, first, options)
    if options.initialization == "first_frame" or source.live:
        return None
    can_look_ahead = options.scan and options.stride > 1 and options.end is None
    # Without `end`, a run that is split and resumed gives the masks of a single one.
    options = replace(options, end=None)
    frame_count = estimate_frame_count(source, options) or count_frames(source, options)
    if options.scan:  # the window is counted in source frames, whose decoding is most of a scan's cost
        frame_count = min(frame_count, max(WINDOW_LENGTH // options.stride, MIN_TRACKED_COUNT))
    stride, count = plan_samples(frame_count, first.model_input)
    if lookahead and can_look_ahead and count * stride * first.model_input.nbytes <= MAX_SAMPLE_BYTES:
        window = lookahead.peek_frames((count - 1) * stride + 1)
        groups = groupby(window, lambda item: item.frame.index // (options.stride * stride))
        return estimate_from_samples(
            (next(group).model_input for _, group in groups), count, first.model_input
        )
    with closing(preprocess_frames(source, replace(options, stride=options.stride * stride))) as frames:
        return estimate_from_samples((frame.model_input for frame in frames), count, first.model_input)


def count_frames(source: Source, options: SegmentOptions) -> int:
    """Count the readable frames, up to WINDOW_LENGTH."""
    count = 0
    with suppress(OSError, ValueError), closing(select_frames(source, options)) as frames:
        for _ in islice(frames, WINDOW_LENGTH):
            count += 1
    return count
