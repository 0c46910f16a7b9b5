"""Events: the intervals in which something moves, in the whole frame or in each region."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from torchbgs.pipeline.detections import Detections
from torchbgs.pipeline.motion import Motion, MotionDetector, compute_box_distances
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.regions import parse_regions

TIME_TOLERANCE = 1e-5  # times are rounded to microseconds


@dataclass(frozen=True)
class Event:
    """An interval of motion. Times are in seconds.

    Attributes:
        start, start_frame: the first frame with motion.
        end, end_frame: the last frame with motion.
        id: the event's number, from 1.
        region: the region's name, or None without `regions`.
        file: the file that holds the first frame, if the source has several.
        peak_time, peak_area: when the moving objects covered the most pixels, and how many.
    """

    start: float
    start_frame: int
    end: float
    end_frame: int
    id: int = 0
    region: str | None = None
    file: str | None = None
    peak_time: float = 0.0
    peak_area: int = 0


def _has_overlap(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((compute_box_distances(first, second) < 0).any())


@dataclass
class _RegionState:
    name: str | None
    mask: np.ndarray | None
    event: Event | None = None  # its id is 0 until it has lasted `event_min_duration`
    entry: Detections | None = None  # the previous frame, if an object appeared in it
    # A slow object appears several frames before its displacement is measurable.
    appearance: Detections | None = None  # a recent frame, with only the objects that appeared in it
    motion_start: float = 0.0  # the time from which `event_min_duration` is counted

    def update_appearance(self, detections: Detections, is_new: np.ndarray, max_age: float) -> None:
        """Keep `appearance` for `max_age` seconds while its objects persist, or else replace it."""
        earlier = self.appearance
        if (
            earlier
            and detections.time - earlier.time <= max_age
            and _has_overlap(earlier.boxes, detections.boxes)
        ):
            return
        self.appearance = replace(detections, boxes=detections.boxes[is_new]) if is_new.any() else None

    def select_boxes(self, boxes: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return which of the `candidates` among `boxes` overlap the region."""
        if self.mask is None:
            return candidates
        selected = candidates.copy()
        for index in np.flatnonzero(candidates):
            left, top, right, bottom = boxes[index]
            selected[index] = self.mask[top:bottom, left:right].any()
        return selected


class EventDetector:
    """Groups the frames in which detections move into events.

    Args:
        size: the source's (H, W).
        options: provides `regions`, `downscale` and the settings named `event_*`.

    Attributes:
        motion: the classification of the latest frame's detections, before any limit on their area.
    """

    def __init__(self, size: Sequence[int], options: SegmentOptions | None = None) -> None:
        self._options = options = options or SegmentOptions()
        self._motion_detector = MotionDetector(size, options.downscale)
        max_area = options.event_max_area or math.inf
        self._max_area = max_area * math.prod(size) if max_area <= 1 else max_area
        regions = parse_regions(options.regions)
        self._states = [_RegionState(item.name, item.rasterize(size)) for item in regions]
        self._states = self._states or [_RegionState(None, None)]
        self._event_count, self._previous_time, self._previous_interval = 0, -math.inf, math.inf
        self.motion = Motion(np.zeros(0, bool), np.zeros(0, bool))

    @property
    def open_events(self) -> list[Event]:
        """The events that have reached `event_min_duration` and have not ended."""
        return [state.event for state in self._states if state.event and state.event.id]

    def update(self, detections: Detections) -> list[Event]:
        """Consume the next frame, and return the events that have ended."""
        self.motion = is_moving, is_new = self._motion_detector.update(detections)
        time, areas, ended = detections.time, detections.areas, []
        interval = time - self._previous_time
        is_eligible = (
            (is_moving | is_new) & (areas >= self._options.event_min_area) & (areas <= self._max_area)
        )
        for state in self._states:
            selected = state.select_boxes(detections.boxes, is_eligible)
            area = int(areas[selected & is_moving].sum())
            # In a time-lapse, consecutive frames are more than `event_gap` apart. An outage still ends an event.
            is_regular = interval <= 3 * self._previous_interval
            if state.event and time - state.event.end > self._options.event_gap + TIME_TOLERANCE:
                is_continuous = area > 0 and is_regular and state.event.end == self._previous_time
                ended += [] if is_continuous else self._end_event(state)
            if area:
                if not state.event:
                    entry = state.entry if is_regular or interval <= self._options.event_gap else None
                    self._start_event(state, entry or detections, detections.boxes[selected & is_moving])
                self._extend_event(state, detections, area)
            state.entry = detections if selected.any() else None
            state.update_appearance(
                detections, selected & is_new, 0 if state.event else self._options.event_gap
            )
        self._previous_time, self._previous_interval = time, interval
        return ended

    def flush(self) -> list[Event]:
        """End the open events and return them. Call this after the last frame."""
        return [event for state in self._states for event in self._end_event(state)]

    def _start_event(self, state: _RegionState, first: Detections, moving_boxes: np.ndarray) -> None:
        state.motion_start, earlier = first.time, state.appearance
        if (
            earlier
            and first.time - earlier.time <= self._options.event_gap
            and _has_overlap(earlier.boxes, moving_boxes)
        ):
            first = earlier
        state.event = Event(
            first.time, first.index, first.time, first.index, region=state.name, file=first.file
        )

    def _extend_event(self, state: _RegionState, last: Detections, area: int) -> None:
        assert state.event is not None
        event = replace(state.event, end=last.time, end_frame=last.index)
        if area > event.peak_area:
            event = replace(event, peak_time=last.time, peak_area=area)
        is_long_enough = event.end - state.motion_start >= self._options.event_min_duration - TIME_TOLERANCE
        if not event.id and is_long_enough and event.end > state.motion_start:
            self._event_count += 1
            event = replace(event, id=self._event_count)
        state.event = event

    def _end_event(self, state: _RegionState) -> list[Event]:
        event, state.event, state.entry, state.appearance = state.event, None, None, None
        return [event] if event and event.id else []
