"""Several inputs, each with its own stream and output directory."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchbgs.io.urls import is_live_address, redact_address
from torchbgs.models.base import BackgroundModel
from torchbgs.pipeline.batching import Batcher, Task, resolve_batch_size, run_tasks
from torchbgs.pipeline.inputs import (
    PathLike,
    Recording,
    assign_directory_names,
    create_live_directory,
    list_recordings,
    open_input,
)
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.output_directory import InputPaths
from torchbgs.pipeline.preprocessing import estimate_frame_count
from torchbgs.pipeline.recompute import recompute_analysis
from torchbgs.pipeline.report import REPORT_NAME, write_index
from torchbgs.pipeline.roi import read_roi
from torchbgs.pipeline.run_record import RunRecord, create_run_record, list_file_paths, read_run_record
from torchbgs.pipeline.runner import create_segment_task, create_stream, segment_source
from torchbgs.pipeline.segment_directory import SegmentDirectory, Work, count_events


@dataclass(frozen=True)
class SegmentSummary:
    """The outcome for one input.

    Attributes:
        input_path: the input; for a live source, its address as a string without credentials.
        output_directory: the directory of its results.
        status: "finished"; "skipped", if it was finished before; "recomputed", if new events and tracks came
            from stored detections; "failed"; or, passed only to `on_result`, "interrupted" for a live source.
        frame_count: the number of frames in the results, or None after a failure or an interrupt.
        event_count: the number of events, or None after a failure or with `events=False`.
    """

    input_path: Path | str
    output_directory: Path
    status: str
    frame_count: int | None = None
    event_count: int | None = None


class _Job(NamedTuple):
    recording: Recording
    directory: SegmentDirectory
    pixel_count: int  # in all selected frames; 0 if unknown
    frame_pixel_count: int
    work: Work


def _group_jobs(jobs: list[_Job], options: SegmentOptions, is_distributed: bool) -> list[Sequence[_Job]]:
    """Return groups of one frame size. Ranks get groups of at most one batch, so that they can be balanced."""
    is_default_single = is_distributed or torch.device(options.device).type == "cpu"
    if options.batch_size == 1 or (options.batch_size is None and is_default_single):
        return [[job] for job in jobs]
    groups = defaultdict(list)
    for job in jobs:
        groups[job.frame_pixel_count].append(job)
    max_length = (is_distributed and options.batch_size) or len(jobs)
    return [chunk for group in groups.values() for chunk in batched(group, max_length)]


@dataclass(frozen=True)
class _Worker:
    """Runs jobs, in this process or, pickled, in another."""

    model: BackgroundModel | None
    options: SegmentOptions
    on_result: Callable[[SegmentSummary], object] | None
    on_error: Callable[[Exception, Path | str], object] | None

    def __call__(self, jobs: Sequence[_Job], device: torch.device | str) -> list[SegmentSummary]:
        """Run `jobs`, which `_group_jobs` has grouped. When one ends, the next takes its row of the batch."""
        options = replace(self.options, device=str(device))
        pixel_count = jobs[0].frame_pixel_count / options.downscale**2
        batch_size = min(len(jobs), resolve_batch_size(options.batch_size, device, pixel_count))
        batcher = Batcher(batch_size, torch.device(device))
        return run_tasks((self.create_task(job, options, batcher) for job in jobs), batcher)

    def create_task(self, job: _Job, options: SegmentOptions, batcher: Batcher) -> Task[SegmentSummary]:
        try:
            source = job.recording.open(options)
            if job.work is Work.ANALYSIS:
                status, record = "recomputed", recompute_analysis(source, job.directory, options)
            else:
                status = "finished"
                record = yield from create_segment_task(source, job.directory, self.model, options, batcher)
        except Exception as error:
            return self.report_failure(error, job.recording.path, job.directory.path)
        return self.report_result(job.recording.path, job.directory.path, status, record)

    def segment_live_source(self, address: str, path: Path, record: RunRecord) -> SegmentSummary:
        """Segment a live source into a new directory under `path`."""
        name = redact_address(address)
        try:
            with closing(open_input(address, self.options)) as source:
                assert source.live is not None
                path = create_live_directory(path, address, source.live.started)
                record = {"input": {"path": name, "started": source.live.started.isoformat()}, **record}
                record = segment_source(source, SegmentDirectory(path, record), self.model, self.options)
        except KeyboardInterrupt:  # the usual end of a live source
            if self.on_result and "input" in record and read_run_record(path):
                event_count = count_events(path) if self.options.events else None
                self.on_result(SegmentSummary(name, path, "interrupted", None, event_count))
            raise
        except Exception as error:
            return self.report_failure(error, name, path)
        return self.report_result(name, path, "finished", record)

    def report_result(
        self, input_path: Path | str, output_directory: Path, status: str, record: RunRecord
    ) -> SegmentSummary:
        summary = SegmentSummary(input_path, output_directory, status, record["frames"], record.get("events"))
        if self.on_result:
            self.on_result(summary)
        return summary

    def report_failure(
        self, error: Exception, input_path: Path | str, output_directory: Path
    ) -> SegmentSummary:
        if self.on_error is None:
            raise error
        self.on_error(error, input_path)
        return SegmentSummary(input_path, output_directory, "failed")


def segment_videos(
    inputs: PathLike | Iterable[PathLike],
    output_directory: PathLike,
    model: BackgroundModel | None,
    options: SegmentOptions | None = None,
    *,
    on_result: Callable[[SegmentSummary], object] | None = None,
    on_error: Callable[[Exception, Path | str], object] | None = None,
    map_jobs: Callable[..., Sequence[Any]] | None = None,
    model_config: Mapping[str, Any] | None = None,
) -> list[SegmentSummary]:
    """Write events, tracks, masks and an overlay for each input, as `torchbgs segment` does.

    Inputs that an identical run has finished are skipped. If only event or track settings differ, they are
    applied to the stored detections.

    Args:
        inputs: one or several video files, directories of videos or frames, or image stacks. Or one live
            source: a URL, a V4L2 device, or the string "-" for standard input.
        output_directory: receives one directory per input, named by the input's stem.
        model: the background model, which is not modified. May be None if `options.resume` is set.
        options: the settings. The default is `SegmentOptions()`.
        on_result: called as soon as an input is finished, recomputed or skipped, or a live source interrupted.
        on_error: called with the exception and the input that failed; the other inputs then continue.
            If None, the first exception propagates.
        map_jobs: distributes the inputs, as `partial(torchbgs.lightning.map_over_ranks, trainer=...)` does.
            The callbacks must then be picklable. If None, the inputs run in this process.
        model_config: identifies the model in `run.json`. The default is its class, settings and checksum.

    Returns:
        One summary per distinct video or joined stream, in the order of `inputs`.

    Raises:
        FileExistsError: if an input's directory is in use, or holds other results and `overwrite` is false.
        OSError: if a file cannot be read or written.
        ValueError: if an input is unsupported, ambiguous or damaged.
    """
    options = options or SegmentOptions()
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    record = create_run_record(model_config or {"model": model}, options)
    # Errors that would affect every input are raised once, before any input is opened.
    model_class = type(create_stream(model, options).model)
    if options.background and model_class.background is BackgroundModel.background:
        raise ValueError(f"background= requires a method `background`, which {model_class.__name__} lacks")
    if options.roi:
        read_roi(options.roi)

    worker = _Worker(model, options, on_result, on_error)
    if addresses := [os.fspath(item) for item in inputs if is_live_address(item)]:
        if len(inputs) > 1:
            raise ValueError(
                f"a live source must be the only input, got {redact_address(addresses[0])} and "
                f"{len(inputs) - 1} more: start one process per source"
            )
        return [worker.segment_live_source(addresses[0], Path(output_directory), record)]

    recordings = list_recordings(inputs, options)
    paths = [recording.path for recording in recordings]
    parts = [part for recording in recordings for part in recording.parts]
    input_paths = InputPaths([*paths, *parts, *list_file_paths(record)])
    jobs, summaries = [], []
    for recording, name in zip(recordings, assign_directory_names(paths)):
        path = Path(output_directory, name)
        try:
            input_record = {"input": recording.compute_fingerprint(), **record}
            directory = SegmentDirectory(path, input_record, options.overwrite, input_paths)
            work = directory.get_required_work()
            if work is Work.NONE:
                summaries.append(worker.report_result(recording.path, path, "skipped", read_run_record(path)))
            else:
                source = recording.open(options)
                pixel_count = (estimate_frame_count(source, options) or 0) * source.pixel_count
                jobs.append(_Job(recording, directory, pixel_count, source.pixel_count, work))
        except Exception as error:
            summaries.append(worker.report_failure(error, recording.path, path))

    groups = _group_jobs(jobs, options, map_jobs is not None)
    if map_jobs and groups:
        costs = [sum(job.pixel_count for job in group) for group in groups]
        summaries += chain.from_iterable(map_jobs(worker, groups, costs))
    else:
        summaries += [summary for group in groups for summary in worker(group, options.device)]
    order: dict[Path | str, int] = {path: index for index, path in enumerate(paths)}
    summaries.sort(key=lambda summary: order[summary.input_path])
    if (options.events and len(summaries) > 1) or Path(output_directory, REPORT_NAME).exists():
        write_index(
            Path(output_directory),
            [item.output_directory.name for item in summaries if item.status == "failed"],
        )
    return summaries
