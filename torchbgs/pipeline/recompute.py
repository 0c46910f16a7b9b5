"""New events and tracks from the stored detections of a finished result, without the model."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from torch import Tensor

from torchbgs.io.source import Frame, Source
from torchbgs.pipeline.analysis import AnalysisWriter
from torchbgs.pipeline.detections import read_detections
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.preprocessing import map_value_range
from torchbgs.pipeline.run_record import TRACK_OPTIONS, RunRecord, read_run_record
from torchbgs.pipeline.segment_directory import SegmentDirectory
from torchbgs.pipeline.thumbnails import FRAME_NAME, ThumbnailWriter


def _load_frame(frames: Iterator[Frame], index: int, options: SegmentOptions) -> Tensor:
    """Advance `frames` to the frame `index`, and return its pixels."""
    for frame in frames:
        if frame.index >= index:
            return map_value_range(frame.load(), options)
    raise ValueError(f"detections.jsonl lists frame {index}, which the input lacks: pass --overwrite")


def recompute_analysis(source: Source, directory: SegmentDirectory, options: SegmentOptions) -> RunRecord:
    """Replace the events, tracks, clips and report in `directory`, and return its new run record.

    The earlier files stay until the new ones are complete. `source` is demuxed for clips, and decoded beyond its
    first frame only if the earlier run wrote no thumbnails.

    Raises:
        FileExistsError: if another run is writing to the directory.
        ValueError: if its `detections.jsonl` is damaged.
    """
    with directory.stage_analysis() as staging_directory, closing(source.iterate_frames()) as frames:
        record = read_run_record(directory.path)
        options = replace(options, **record.get("scan", {}))
        if record.get("value_range"):
            options = replace(options, value_range=record["value_range"])
        with closing(source.iterate_frames()) as leading_frames:
            first_pixels = map_value_range(next(leading_frames).load(), options)
        has_other_tracks = any(record["settings"].get(key) != getattr(options, key) for key in TRACK_OPTIONS)
        has_valid_tracks = (directory.path / "tracks.csv").exists() and not record.get("recomputing")
        kept_names = ["thumbnails"] if options.events else []
        if has_valid_tracks and not has_other_tracks:  # tracking takes most of the time
            options = replace(options, detections=False, tracks=False)
            kept_names.append("tracks.csv")
        has_thumbnails = (directory.path / "thumbnails" / FRAME_NAME).exists()
        thumbnails = None
        if options.events and not has_thumbnails:
            thumbnails = ThumbnailWriter(staging_directory / "thumbnails", first_pixels)
        size, frame_count = (first_pixels.shape[1], first_pixels.shape[2]), 0
        writer = AnalysisWriter(staging_directory, directory.path.name, source, size, options, thumbnails)
        with closing(writer):
            for detections in read_detections(directory.path / "detections.jsonl"):
                writer.write(detections, partial(_load_frame, frames, detections.index, options))
                frame_count += 1
        if frame_count != record["frames"]:
            raise ValueError(
                f"detections.jsonl has {frame_count} lines for {record['frames']} frames: pass --overwrite"
            )
        fields = {key: record[key] for key in ("frames", "scan", "value_range") if key in record}
        directory.commit_analysis(staging_directory, kept_names, events=writer.event_count, **fields)
    if options.overlay and has_other_tracks and record["settings"].get("tracks"):
        warnings.warn("overlay.mp4 keeps the earlier track ids; --overwrite draws it again", stacklevel=1)
    return read_run_record(directory.path)
