"""One input through one stream. Decoding, the model and the writers run on separate threads."""

import math
import os
import sys
from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from copy import deepcopy
from dataclasses import replace
from itertools import chain

import torch
from tqdm import tqdm

from torchbgs.io.images import write_image
from torchbgs.io.source import Source, format_shape
from torchbgs.io.threads import read_ahead, write_behind
from torchbgs.models.base import BackgroundModel, get_frame_shape
from torchbgs.pipeline.batching import Batcher, Task, run_tasks, segment_alone
from torchbgs.pipeline.failures import explain_memory_errors
from torchbgs.pipeline.initialization import Lookahead, get_initial_background
from torchbgs.pipeline.inputs import open_input
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.preprocessing import (
    PreprocessedFrame,
    discard_source_pixels,
    estimate_frame_count,
    preprocess_frames,
    resize_image,
    resolve_value_range,
)
from torchbgs.pipeline.results import FrameResult
from torchbgs.pipeline.roi import create_roi
from torchbgs.pipeline.run_record import RunRecord, read_run_record
from torchbgs.pipeline.scan import IdleGate, resolve_scan
from torchbgs.pipeline.segment_directory import SegmentDirectory
from torchbgs.pipeline.sinks import ResultWriter
from torchbgs.stream import Stream

QUEUED_PIXELS = 2**23  # per queue: 27 frames of 640x480, or 4 of 1920x1080


def create_stream(model: BackgroundModel | None, options: SegmentOptions) -> Stream:
    """Create the stream for one input, on `options.device`.

    Args:
        model: the model, which is copied. Unused if `options.resume` is set.
        options: provides `resume`, `compile`, `threshold`, `learning_rate` and `device`.

    Raises:
        ValueError: if there is neither a model nor a valid `options.resume`.
    """
    if options.resume:
        stream = Stream.load(options.resume, options.compile)
    elif model is None:
        raise ValueError("model is required unless options.resume is set, got None")
    else:
        stream = Stream(deepcopy(model), options.compile)
    if options.threshold is not None:
        stream.threshold = options.threshold
    if options.learning_rate is not None:
        stream.learning_rate = options.learning_rate
    return stream.to(options.device)


def _get_queue_depth(source: Source, downscale: float = 1) -> int:
    if source.live:
        return 2  # queued frames are latency
    return min(32, max(1, int(QUEUED_PIXELS * downscale**2) // max(source.pixel_count, 1)))


def _explain_memory_errors(
    source: Source, options: SegmentOptions, batch_size: int = 1
) -> AbstractContextManager[None]:
    downscale = max(math.ceil(2 * options.downscale), math.ceil(math.sqrt(source.pixel_count / 2**21)))
    megapixels = source.pixel_count / 1e6
    advice = f"the frames have {megapixels:.1f} megapixels; pass downscale={downscale}"
    advice += f", or a batch_size below {batch_size}" if batch_size > 1 else ""
    return explain_memory_errors(
        f"{advice}, and overlay=false if that is not enough" if options.overlay else advice
    )


def _validate_resumed_shape(first: PreprocessedFrame, stream: Stream) -> None:
    if stream.state and get_frame_shape(stream.state) != [1, *first.model_input.shape]:
        batch_size, *shape = get_frame_shape(stream.state)
        raise ValueError(
            f"the resumed stream was saved on {batch_size} video of {format_shape(shape)}, and these frames "
            f"are {format_shape(first.model_input.shape)}: use the same camera, downscale= and grey="
        )


def run_stream(
    source: Source, stream: Stream, options: SegmentOptions, batcher: Batcher, needs_pixels: bool = True
) -> Generator[FrameResult, None, None]:
    """Feed the selected frames of `source` to `stream`, which is updated in place, and yield each result.

    Args:
        source, stream, options: the input, its stream and the settings.
        batcher: runs the steps. If it has several rows, a result is valid only after its next `run_step`.
        needs_pixels: False if only the first result's `pixels` are used.
    """
    frames, queue_depth = preprocess_frames(source, options), _get_queue_depth(source)
    if not needs_pixels and not source.live:
        frames = discard_source_pixels(frames)
        queue_depth = _get_queue_depth(source, options.downscale)
    # A live source has its own thread, and a worker that waited for its next frame could not be interrupted.
    frames = frames if source.live else read_ahead(frames, queue_depth)
    with closing(frames):
        first = next(frames)
        lookahead = Lookahead(chain([first], frames))
        _validate_resumed_shape(first, stream)
        roi = create_roi(options, first.pixels)
        if roi is not None:
            stream.roi = resize_image(roi, first.model_input.shape[1:])  # a saved stream includes it
        if not stream.state:
            background = get_initial_background(source, first, options, None if needs_pixels else lookahead)
            if background is not None:
                stream.start_from(background.to(options.device))
            del background
        min_area = stream.model.min_area if options.min_area is None else options.min_area

        # A scan needs each mask at once, and skips steps, so it does not share them.
        gate = IdleGate(lambda frame: segment_alone(stream, frame, batcher.device)())
        try:
            for item in lookahead:
                frame = item.model_input
                get_mask = gate(frame).detach if options.scan else batcher.submit_frame(stream, frame)
                yield FrameResult(item, get_mask, roi, min_area)
        finally:
            batcher.release_stream(stream)


def iterate_results(
    source: str | os.PathLike[str] | Source,
    model: BackgroundModel | None,
    options: SegmentOptions | None = None,
) -> Generator[FrameResult, None, None]:
    """Segment one input frame by frame, without writing any file.

    Args:
        source: a video file, a directory of frames, an image stack, a live source, or an open `Source`.
        model: the background model, which is not modified. May be None if `options.resume` is set.
        options: the settings; those that select output files have no effect, and only `scan=True` scans.

    Yields:
        One `FrameResult` per selected frame, in order.

    Raises:
        MemoryError: if the frames are too large for the available memory.
        OSError: if a file cannot be opened.
        ValueError: if the input is unsupported or ambiguous; or, after its last readable frame, damaged.
    """
    options = replace(options or SegmentOptions(), clips=False)
    source = source if isinstance(source, Source) else open_input(source, options)
    options = resolve_scan(source, options) if options.scan else options
    with closing(source), _explain_memory_errors(source, options):
        stream, batcher = create_stream(model, options), Batcher(1, torch.device(options.device))
        yield from run_stream(source, stream, resolve_value_range(source, options), batcher)


def _create_progress_bar(name: str, frame_count: int | None) -> tqdm:
    interval = 0.1 if sys.stderr.isatty() else 10  # a log file keeps every update
    return tqdm(desc=name, total=frame_count, leave=False, unit="frame", mininterval=interval)


def segment_source(
    source: Source, directory: SegmentDirectory, model: BackgroundModel | None, options: SegmentOptions
) -> RunRecord:
    """Segment one input into its output directory.

    Args:
        source: the input.
        directory: the destination. Earlier results in it are kept until the first mask has been computed.
        model: the background model, or None if `options.resume` is set.
        options: the settings.

    Returns:
        The run record, with the numbers of "frames" and "events".

    Raises:
        MemoryError: if the frames are too large for the available memory.
        OSError: if the directory is in use, or a write fails.
        ValueError: if the input is unsupported or damaged. The frames before the damage are written.
    """
    batcher = Batcher(1, torch.device(options.device))
    return run_tasks([create_segment_task(source, directory, model, options, batcher)], batcher)[0]


def create_segment_task(
    source: Source,
    directory: SegmentDirectory,
    model: BackgroundModel | None,
    options: SegmentOptions,
    batcher: Batcher,
) -> Task[RunRecord]:
    """Implement `segment_source` as a task of `run_tasks`, whose steps `batcher` may share with other inputs."""
    stream, options = create_stream(model, options), resolve_value_range(source, options)
    options = resolve_scan(source, options)
    results = run_stream(source, stream, options, batcher, needs_pixels=options.overlay or not options.scan)
    with _explain_memory_errors(source, options, batcher.batch_size), closing(results):
        first = next(results)
        yield
        with directory.open_for_writing():
            with (
                closing(ResultWriter(directory, source, first, options)) as writer,
                write_behind(writer.write, _get_queue_depth(source)) as submit,
                _create_progress_bar(directory.path.name, estimate_frame_count(source, options)) as progress,
            ):
                if stream.compiles:
                    progress.set_postfix_str("compiling, unless the kernel is cached")
                for frame_count, result in enumerate(chain([first], results), 1):
                    if frame_count > 1:
                        yield
                    submit(result)
                    progress.update()
                    if frame_count == 2:
                        progress.set_postfix_str("")
            if options.background:
                background = resize_image(stream.background().cpu(), first.size)
                write_image(directory.path / "background.png", background)
            if options.save_stream:
                stream.save(directory.path / "stream.safetensors")
            fields: RunRecord = {"events": writer.event_count, "frames": frame_count}
            if options.scan:
                fields["scan"] = {"stride": options.stride, "downscale": options.downscale}
            if source.live:
                fields["dropped_frames"] = source.live.dropped_count
            fields |= {"value_range": options.value_range, "checksums": directory.compute_checksums()}
            directory.write_record("finished", **fields)
    return read_run_record(directory.path)
