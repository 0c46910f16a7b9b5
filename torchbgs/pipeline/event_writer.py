"""The outputs of events: their tables, thumbnails, clips and report."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

from torch import Tensor

from torchbgs.io.clips import Clip, ClipRecorder
from torchbgs.io.packets import TimedPacket, read_packets
from torchbgs.io.records import CsvWriter, JsonLinesWriter
from torchbgs.io.source import Source
from torchbgs.pipeline.activity import Activity
from torchbgs.pipeline.detections import Detections
from torchbgs.pipeline.events import TIME_TOLERANCE, Event, EventDetector
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.regions import list_outlined_regions
from torchbgs.pipeline.report import write_report
from torchbgs.pipeline.thumbnails import ThumbnailWriter, get_thumbnail_name

EVENT_COLUMNS = (
    *("id", "region", "start", "end", "duration", "start_frame", "end_frame", "file", "timestamp"),
    *("peak_time", "peak_area", "clip_start", "clip_end", "clip", "thumbnail"),
)
POLL_INTERVAL = 0.25  # seconds between checks of a live source's connection
REPORT_INTERVAL = 5.0  # the minimum seconds between updates of a live source's report


class EventWriter:
    """Writes each event as it ends, and the report on `close`.

    Args:
        directory: the destination.
        title: the input's name in the report.
        source: the input, for its frame rate and the packets of clips.
        size: the source's (H, W).
        options: the settings, after `resolve_scan`.
        thumbnails: receives the frames with motion; None if the thumbnails exist.

    Attributes:
        event_count: the number of events written.
    """

    def __init__(
        self,
        directory: Path,
        title: str,
        source: Source,
        size: tuple[int, int],
        options: SegmentOptions,
        thumbnails: ThumbnailWriter | None,
    ) -> None:
        self._directory, self._title, self._source, self._size = directory, title, source, size
        self._options, self._thumbnails = options, thumbnails
        self._detector, self._interval = EventDetector(size, options), options.stride / source.fps
        self._activity: Activity | None = None
        self.event_count = 0
        # An event is confirmed up to `event_min_duration` and two gaps after its start.
        delay = options.event_min_duration + 2 * options.event_gap + 3 * self._interval
        self._recorder = ClipRecorder(options.pre_roll + delay + 1)
        self._clips: dict[int, Clip | None] = {}
        self._lock, self._closed, self._updated = threading.Lock(), threading.Event(), time.monotonic()
        self._monitor_error: Exception | None = None
        with ExitStack() as stack:
            self._lines = stack.enter_context(closing(JsonLinesWriter(directory / "events.jsonl")))
            self._table = stack.enter_context(
                closing(CsvWriter(directory / "events.csv", EVENT_COLUMNS, True))
            )
            self._packets: Iterator[TimedPacket] = iter(())
            if options.clips:
                (directory / "clips").mkdir(exist_ok=True)
            if options.clips and not source.live:
                packets = read_packets(source, options.start - options.pre_roll)
                self._packets = stack.enter_context(closing(packets))
            stack.callback(self._recorder.close)
            self._resources = stack.pop_all()
        self._next_packet = next(self._packets, None)
        if source.live:
            threading.Thread(target=self._monitor_source, name="event monitor", daemon=True).start()

    def write(self, detections: Detections, load_pixels: Callable[[], Tensor]) -> None:
        """Consume the next frame. `load_pixels` returns it at any scale, for a thumbnail."""
        with self._lock:
            if self._monitor_error:
                raise self._monitor_error
            ended = self._detector.update(detections)
            is_moving = self._detector.motion.is_moving
            boxes, area = detections.boxes[is_moving], int(detections.areas[is_moving].sum())
            self._activity = self._activity or Activity(self._size, detections.time, self._interval)
            self._activity.update(detections.time, boxes, area)
            if self._thumbnails:
                self._thumbnails.update(detections.time, boxes, area, load_pixels)
            self._write_events(ended)
            if self._options.clips:
                events = self._detector.open_events
                # Packets after an open event's post-roll wait, since its clip may end there.
                ends = [event.end + self._options.post_roll for event in events]
                self._record_packets(min([detections.time, *ends]) + TIME_TOLERANCE)
                for event in events:
                    if event.id not in self._clips:
                        stem, start = (
                            self._directory / "clips" / f"{event.id:04d}",
                            self._get_clip_start(event),
                        )
                        self._clips[event.id] = self._recorder.open_clip(stem, start)
            self._updated = time.monotonic()

    def close(self) -> None:
        """End the open events, complete their clips, and write the report."""
        self._closed.set()
        with self._lock, self._resources:
            self._end_events()
            self._write_report()

    def _get_clip_start(self, event: Event) -> float:
        return round(max(0.0, event.start - self._options.pre_roll), 6)

    def _record_packets(self, end: float) -> None:
        """Pass the packets up to `end` seconds to the recorder; if that is infinite, up to the last clip's end."""
        if self._source.live:
            for packet in self._source.live.take_packets(end):
                self._recorder.write(packet)
        while (upcoming := self._next_packet) and not (upcoming.is_video and upcoming.time > end):
            if end == math.inf and not self._recorder.is_recording:
                break
            self._recorder.write(upcoming)
            self._next_packet = next(self._packets, None)

    def _end_events(self) -> None:
        self._write_events(self._detector.flush())
        self._record_packets(math.inf)
        self._recorder.close()

    def _write_events(self, events: list[Event]) -> None:
        for event in events:
            if self._thumbnails:
                self._thumbnails.flush()
            clip_end, live = round(event.end + self._options.post_roll, 6), self._source.live
            if clip := self._clips.pop(event.id, None):
                clip.end = clip_end + TIME_TOLERANCE
            started = live and live.started + timedelta(seconds=event.start)
            record = asdict(event) | {
                "duration": round(event.end - event.start, 6),
                "timestamp": started and started.isoformat(timespec="seconds"),
                "clip_start": self._get_clip_start(event),
                "clip_end": clip_end,
                "clip": clip and f"clips/{clip.path.name}",
                "thumbnail": f"thumbnails/{get_thumbnail_name(event.peak_time)}",
            }
            self._lines.append(record)
            self.event_count += 1
            self._table.append_rows([[record[column] for column in EVENT_COLUMNS]])

    def _write_report(self) -> None:
        if self._thumbnails:
            self._thumbnails.flush()
        if self._activity:
            regions = list_outlined_regions(self._options.regions, self._options.exclude)
            write_report(
                self._directory / "events.jsonl", self._title, self._activity, regions, self.event_count
            )

    def _monitor_source(self) -> None:
        """End the open events during an outage of a live source, and keep its report current."""
        live, reported_count, report_due = self._source.live, -1, 0.0
        while live and not self._closed.wait(POLL_INTERVAL):
            with self._lock:
                now = time.monotonic()
                try:
                    if self._closed.is_set():
                        return
                    if not live.is_connected and now - self._updated > max(self._options.event_gap, 1):
                        self._end_events()
                    if self._activity and now > report_due and self.event_count > reported_count:
                        self._write_report()
                        # The interval grows with the page, so that updates take at most 1% of the time.
                        report_due = now + max(REPORT_INTERVAL, 100 * (time.monotonic() - now))
                        reported_count = self.event_count
                except Exception as error:
                    self._monitor_error = error
                    return
