"""The outputs that follow from detections alone, whether those come from the model or from a file."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from torch import Tensor

from torchbgs.io.records import CsvWriter, JsonLinesWriter
from torchbgs.io.source import Source
from torchbgs.pipeline.detections import Detections
from torchbgs.pipeline.event_writer import EventWriter
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.thumbnails import ThumbnailWriter
from torchbgs.pipeline.tracks import Tracker, TrackPoint

TRACK_COLUMNS = ("frame", "time", "id", "x", "y", "x0", "y0", "x1", "y1", "area", "merged")


class AnalysisWriter:
    """Writes those of detections, tracks and events that `options` enable. The arguments are `EventWriter`'s.

    Attributes:
        points: the tracked objects of the latest frame.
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
        self._tracker = Tracker(options)
        self._detections = self._tracks = self._events = None
        self.points: list[TrackPoint] = []
        with ExitStack() as stack:
            if options.detections:
                self._detections = stack.enter_context(
                    closing(JsonLinesWriter(directory / "detections.jsonl"))
                )
            if options.tracks:
                self._tracks = stack.enter_context(
                    closing(CsvWriter(directory / "tracks.csv", TRACK_COLUMNS))
                )
            if options.events:
                events = EventWriter(directory, title, source, size, options, thumbnails)
                self._events = stack.enter_context(closing(events))
            self._resources = stack.pop_all()

    @property
    def event_count(self) -> int | None:
        """The number of events written, or None if they are disabled."""
        return self._events.event_count if self._events else None

    def write(self, detections: Detections, load_pixels: Callable[[], Tensor]) -> None:
        """Consume the next frame. `load_pixels` returns it at any scale, for a thumbnail."""
        if self._tracks:
            self.points = self._tracker.update(detections)
        if self._detections:
            self._detections.append(detections.to_record() | self._get_id_fields(len(detections.boxes)))
        if self._tracks and self.points:
            location = detections.index, detections.time
            self._tracks.append_rows((*location, *point[:8], int(point.merged)) for point in self.points)
        if self._events:
            self._events.write(detections, load_pixels)

    def group_ids(self) -> dict[int, list[int]]:
        """Return the track ids of the latest frame by detection index."""
        groups = defaultdict(list)
        for point in self.points:
            groups[point.detection_index].append(point.id)
        return {index: sorted(ids) for index, ids in groups.items()}

    def _get_id_fields(self, detection_count: int) -> dict[str, object]:
        if not self._tracks:
            return {}
        groups = self.group_ids()
        ids = [groups[index][0] if index in groups else None for index in range(detection_count)]
        merged = [group for group in groups.values() if len(group) > 1]
        return {"ids": ids, "merged_ids": merged} if merged else {"ids": ids}

    def close(self) -> None:
        self._resources.close()
