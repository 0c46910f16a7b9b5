"""`report.html`: a static page for reviewing events, and an index of several such pages."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image, ImageOps

from torchbgs.io.frame_order import get_natural_key
from torchbgs.io.records import read_json_lines
from torchbgs.io.timecodes import format_time
from torchbgs.pipeline.activity import Activity
from torchbgs.pipeline.regions import Region
from torchbgs.pipeline.run_record import read_run_record
from torchbgs.utils.atomic import write_atomically

REPORT_NAME = "report.html"
INDEX_MARKER = b'<meta name="generator" content="torchbgs index">'


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("torchbgs.pipeline"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"timecode": format_time, "url": lambda path: quote(os.fsencode(path))}
    return environment


def _render_page(path: Path, template_name: str, **values: Any) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        for text in _get_environment().get_template(template_name).generate(**values):
            file.write(text.encode(errors="replace"))  # file names may not be encodable


def _encode_heat_map(counts: np.ndarray) -> str:
    """Return a translucent PNG as a data URL. The scale is logarithmic, so that a single passage shows."""
    levels = np.log1p(counts) / np.log1p(max(counts.max(), 1))
    image = ImageOps.colorize(
        Image.fromarray((255 * levels).astype(np.uint8)), "#3b0f70", "#fcfd9f", "#de4968"
    )
    image.putalpha(Image.fromarray(np.where(counts > 0, 110 + 100 * levels, 0).astype(np.uint8)))
    image.save(buffer := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def write_report(
    events_path: Path, title: str, activity: Activity, regions: Sequence[Region], event_count: int
) -> None:
    """Write `report.html` beside `events_path`. The events are streamed, so memory does not grow with them.

    Args:
        events_path: an `events.jsonl`.
        title: the input's name.
        activity: the timeline and the heat map.
        regions: outlined on the heat map.
        event_count: the number of lines in `events_path`.
    """

    def iterate_events() -> Iterator[dict[str, Any]]:
        return read_json_lines(events_path)

    heights = np.sqrt(activity.timeline / max(activity.timeline.max(), 1))
    _render_page(
        events_path.with_name(REPORT_NAME),
        "report.html",
        title=title,
        activity=activity,
        duration=max(activity.end - activity.start, activity.bin_duration),
        bars=[(index * activity.bin_duration, height) for index, height in enumerate(heights) if height],
        heat_map=_encode_heat_map(activity.heat_map),
        regions=regions,
        lanes=list(dict.fromkeys(event["region"] for event in iterate_events())),
        event_count=event_count,
        iterate_events=iterate_events,
    )


def write_index(directory: Path, failed_names: Sequence[str]) -> None:
    """Write `directory/report.html`, which links the reports of all runs, unless another file has that name.

    Args:
        directory: the parent of the inputs' output directories.
        failed_names: the names of those whose input failed in this run. They may not exist.
    """
    path = directory / REPORT_NAME
    if path.exists() and not (path.is_file() and INDEX_MARKER in path.read_bytes()):
        return
    outcomes = {}
    for report_path in directory.glob(f"*/{REPORT_NAME}"):
        with suppress(OSError):  # another user's directory may be unreadable
            if record := read_run_record(report_path.parent):
                outcomes[report_path.parent.name] = record.get("events", record["status"])
    linked_names = set(outcomes)
    outcomes |= dict.fromkeys(failed_names, "failed")
    rows = [(name, outcomes[name], name in linked_names) for name in sorted(outcomes, key=get_natural_key)]
    if linked_names or path.exists():
        _render_page(path, "index.html", title=directory.resolve().name, rows=rows)
