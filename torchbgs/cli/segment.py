"""`torchbgs segment`: call `torchbgs.pipeline.segment_videos`."""

import inspect
import zlib
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, ValidationError

from torchbgs.cli.config import build_model, compose_config, is_default_trainer
from torchbgs.cli.errors import report_error
from torchbgs.cli.user_models import USER_MODELS
from torchbgs.io.records import read_json_lines
from torchbgs.io.tables import Row, format_table
from torchbgs.io.timecodes import format_time, parse_time
from torchbgs.pipeline import SegmentOptions, SegmentSummary, segment_videos
from torchbgs.pipeline.options import TIME_OPTIONS
from torchbgs.pipeline.report import REPORT_NAME
from torchbgs.pipeline.run_record import read_run_record

MODEL_KEYS = ("model", "refine", "weights")
MAX_TABLE_ROWS = 20


def create_options(config: DictConfig) -> SegmentOptions:
    """Convert the pipeline's keys of `config` to their declared types.

    Raises:
        ValueError: naming a key whose value has the wrong type or is out of range.
    """
    keys = [str(key) for key in config if key not in (*MODEL_KEYS, "trainer")]
    settings = OmegaConf.masked_copy(config, keys)
    for key in TIME_OPTIONS:
        if isinstance(text := settings.get(key), str) and ":" in text:
            settings[key] = parse_time(text, key)
    for key in ("regions", "exclude"):
        if isinstance(settings.get(key), str):
            settings[key] = [OmegaConf.to_container(settings)[key]]  # type: ignore[index, call-overload]
    try:
        return OmegaConf.to_object(OmegaConf.merge(SegmentOptions, settings))  # type: ignore[return-value]
    except ValidationError as error:
        raise ValueError(f"{error.full_key}: {error}") from error


def get_model_config(config: DictConfig) -> dict[str, Any]:
    """Return the keys of `config` that describe the model, as plain containers.

    A user's model also gets a checksum of its source file, so that a rerun after an edit is not skipped.
    """
    values: Any = OmegaConf.to_container(config, resolve=True)
    model_config = {key: values[key] for key in MODEL_KEYS}
    if model_class := USER_MODELS.get(config.model._target_):
        model_config["model_source"] = zlib.crc32(Path(inspect.getfile(model_class)).read_bytes())
    return model_config


def _create_event_row(event: dict[str, Any]) -> Row:
    times = {"Event": event["id"], "Start": format_time(event["start"]), "End": format_time(event["end"])}
    return times | {key.capitalize(): event[key] for key in ("region", "file", "clip") if event[key]}


def print_summary(summary: SegmentSummary) -> None:
    """Print the outcome of an input that did not fail, with a table of its first events."""
    directory = summary.output_directory
    if summary.status == "skipped":
        print(f"{directory}: skipped, finished before")
        return
    record = read_run_record(directory)
    notes = [summary.status if summary.frame_count is None else f"{summary.frame_count} frames"]
    if summary.status == "recomputed":
        notes.append("recomputed from the stored detections")
    elif scan := record.get("scan"):
        notes.append(f"scanned at stride={scan['stride']} downscale={scan['downscale']:.3g}")
    if record.get("dropped_frames"):
        notes.append(f"{record['dropped_frames']} dropped")
    print(f"{directory}: {', '.join(notes)}")
    if summary.event_count is None:
        return
    if events := list(islice(read_json_lines(directory / "events.jsonl"), MAX_TABLE_ROWS)):
        print(format_table(list(map(_create_event_row, events))))
    if summary.event_count > len(events):
        print(f"... and {summary.event_count - len(events)} more in {directory / 'events.csv'}")
    print(f"{summary.event_count} event{'' if summary.event_count == 1 else 's'}: {directory / REPORT_NAME}")


def _create_job_mapper(config: DictConfig) -> Callable[..., Any] | None:
    if is_default_trainer(config):
        return None
    from torchbgs.lightning import make_trainer, map_over_ranks  # a single process does not import Lightning

    return partial(map_over_ranks, trainer=make_trainer(**config.trainer))


def run_command(args: Namespace, overrides: list[str]) -> int:
    config = compose_config("segment", overrides)
    options = create_options(config)
    summaries = segment_videos(
        args.inputs,
        args.out,
        None if options.resume else build_model(config),
        options,
        on_result=print_summary,
        on_error=report_error,
        map_jobs=_create_job_mapper(config),
        model_config=get_model_config(config),
    )
    failure_count = sum(summary.status == "failed" for summary in summaries)
    if failure_count and len(summaries) > 1:
        raise ValueError(f"{failure_count} of {len(summaries)} inputs failed")
    return int(failure_count > 0)
