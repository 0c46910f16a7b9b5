"""Selection and conversion of a source's frames for the model."""

import math
import warnings
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, groupby, islice, takewhile
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchbgs.functional.frames import to_grey
from torchbgs.io.source import Frame, Source, match_first_frame
from torchbgs.io.value_range import (
    FULL_RANGE,
    SAMPLED_FRAME_COUNT,
    estimate_value_range,
    stretch_values,
    validate_value_range,
)
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.run_record import read_run_record


@dataclass
class PreprocessedFrame:
    """A frame, with its (H, W) in the source and its pixels after `grey` and `downscale`."""

    frame: Frame
    size: tuple[int, int]
    model_input: Tensor
    source_pixels: Tensor | None = None  # a scan converts them only on demand

    @property
    def pixels(self) -> Tensor:
        """The frame at the source's size, (C, H, W)."""
        if self.source_pixels is None:
            self.source_pixels = self.frame.load()
        return self.source_pixels


def discard_source_pixels(
    frames: Generator[PreprocessedFrame, None, None],
) -> Generator[PreprocessedFrame, None, None]:
    """Yield `frames`, all but the first without their source pixels, so that many fit in memory."""

    def raise_discarded() -> Tensor:
        raise RuntimeError("the source pixels of this frame were discarded")

    with closing(frames):
        yield from islice(frames, 1)
        for item in frames:
            frame = replace(item.frame, load=raise_discarded, load_resized=None, decoded=None)
            yield PreprocessedFrame(frame, item.size, item.model_input)


def estimate_frame_count(source: Source, options: SegmentOptions) -> int | None:
    """Return the number of frames that `options` select, or None if the header of `source` has no count."""
    if source.frame_count is None:
        return None
    stop = round(min(source.frame_count, (options.end or math.inf) * source.fps))
    return len(range(math.ceil(min(options.start * source.fps, stop)), stop, options.stride))


def resize_image(image: Tensor, size: Sequence[int]) -> Tensor:
    """Resize a mask or a frame.

    Args:
        image: (C, H, W) of dtype bool, uint8, uint16 or float.
        size: the new (H, W).

    Returns:
        The resized image. uint16 becomes float in [0, 1], unless the size is unchanged.
    """
    if image.shape[1:] == tuple(size):
        return image
    if image.dtype == torch.bool:
        return interpolate(image.view(torch.uint8)[None], size, mode="nearest-exact")[0].view(torch.bool)
    if image.dtype == torch.uint8:
        return interpolate(image[None], size, mode="bilinear", antialias=True)[0]
    normalized = image / 65535 if image.dtype == torch.uint16 else image
    return interpolate(normalized[None], size, mode="bilinear", antialias=True)[0].clamp(0, 1)


def _expand_bit_depth(pixels: Tensor, bit_depth: int) -> Tensor:
    maximum = 2**bit_depth - 1
    if pixels.dtype != torch.uint16:
        if bit_depth != 8:
            raise ValueError(f"bit_depth={bit_depth} requires 16-bit frames, got 8-bit frames")
        return pixels
    if (brightest := pixels.numpy().max()) > maximum:
        raise ValueError(f"bit_depth={bit_depth} allows values up to {maximum}, got {brightest}")
    return stretch_values(pixels, (0, maximum))


def map_value_range(pixels: Tensor, options: SegmentOptions) -> Tensor:
    """Apply `bit_depth` or `value_range`."""
    if options.bit_depth:
        return _expand_bit_depth(pixels, options.bit_depth)
    return (
        stretch_values(pixels, validate_value_range(options.value_range)) if options.value_range else pixels
    )


def _apply_grey(pixels: Tensor, options: SegmentOptions) -> Tensor:
    if options.grey and len(pixels) == 3:
        return to_grey(pixels[None].float())[0].round().to(pixels.dtype)
    return pixels


def _get_model_size(size: Sequence[int], options: SegmentOptions) -> list[int]:
    return [max(1, round(side / options.downscale)) for side in size]


def to_model_input(pixels: Tensor, options: SegmentOptions) -> Tensor:
    """Apply `grey` and `downscale`."""
    return resize_image(_apply_grey(pixels, options), _get_model_size(pixels.shape[1:], options)).contiguous()


def select_frames(source: Source, options: SegmentOptions) -> Generator[Frame, None, None]:
    """Yield the frames of `source` that `start`, `end` and `stride` select, without loading their pixels."""
    may_omit_frames = options.scan and options.stride > 1
    iterate_frames = (may_omit_frames and source.iterate_reference_frames) or source.iterate_frames
    with closing(iterate_frames()) as frames:
        from_start = dropwhile(lambda frame: frame.time < options.start, frames)
        span = takewhile(lambda frame: options.end is None or frame.time < options.end, from_start)
        if may_omit_frames:
            yield from (
                next(group) for _, group in groupby(span, lambda frame: frame.index // options.stride)
            )
        else:
            yield from islice(span, 0, None, options.stride)


def _sample_frames(source: Source, options: SegmentOptions) -> Generator[Tensor, None, None]:
    frame_count = estimate_frame_count(source, options)
    step = max(1, frame_count // SAMPLED_FRAME_COUNT) if frame_count else 10
    # The main pass reports damage, after it has processed the frames before it.
    with suppress(ValueError), closing(select_frames(source, options)) as frames:
        yield from (frame.load() for frame in islice(frames, 0, None, step))


def resolve_value_range(source: Source, options: SegmentOptions) -> SegmentOptions:
    """Return `options` with the `value_range` that 16-bit sensor data needs, unless the user has set a range.

    A resumed stream keeps the range in the `run.json` beside it, so that its background stays valid.

    Raises:
        ValueError: if the frames have a narrow range, and that of the resumed stream is unknown.
    """
    if options.bit_depth or options.value_range or not source.may_be_sensor_data:
        return options
    if options.resume and (record := read_run_record(Path(options.resume).parent)):
        return replace(options, value_range=record.get("value_range"))
    with closing(_sample_frames(source, options)) as frames:
        low, high = value_range = estimate_value_range(frames)
    if value_range == FULL_RANGE:
        return options
    if options.resume:
        raise ValueError(
            f"these 16-bit frames span only {low} to {high}: pass the value_range= with which "
            f"{options.resume} was saved, or value_range=[0,65535] if it had none"
        )
    warnings.warn(
        f"stretching these 16-bit frames with value_range=[{low},{high}]; to override this estimate, pass "
        "value_range= or a bit depth, such as bit_depth=12",
        stacklevel=1,
    )
    return replace(options, value_range=[low, high])


def preprocess_frames(source: Source, options: SegmentOptions) -> Generator[PreprocessedFrame, None, None]:
    """Decode and convert the selected frames. Each call reads `source` from its beginning.

    Args:
        source: the input.
        options: the selection and conversion settings, after `resolve_value_range`.

    Yields:
        The frames, whose `model_input` all have one shape.

    Raises:
        ValueError: if no frame is selected, the frame shape changes, or the input is damaged.
    """
    first_pixels = None
    has_fast_path = options.scan and not (options.bit_depth or options.value_range)
    with closing(select_frames(source, options)) as frames:
        for frame in frames:
            if has_fast_path and frame.load_resized and frame.size:
                first_pixels = frame.load() if first_pixels is None else first_pixels
                if frame.size == (first_pixels.shape[1], first_pixels.shape[2]):
                    resized = frame.load_resized(_get_model_size(frame.size, options))
                    if len(resized) == len(first_pixels):
                        yield PreprocessedFrame(frame, frame.size, _apply_grey(resized, options))
                        continue
            pixels = map_value_range(frame.load(), options)
            first_pixels = pixels if first_pixels is None else first_pixels
            try:
                location = f"frame {frame.file or frame.index}"
                pixels = match_first_frame(pixels, first_pixels, location, allow_color=options.grey)
            except ValueError as error:
                hint = "pass grey=true, or " if pixels.shape[1:] == first_pixels.shape[1:] else ""
                raise ValueError(
                    f"{error}: {hint}segment the remainder into another --out, with start={frame.time}"
                ) from None
            yield PreprocessedFrame(
                frame, (pixels.shape[1], pixels.shape[2]), to_model_input(pixels, options), pixels
            )
    if first_pixels is None:
        raise ValueError(f"no frame lies in the span from start={options.start:g} seconds")
