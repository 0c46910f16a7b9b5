"""Tracks: a stable id for each object, through short occlusions and contact with other objects."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from torchbgs.pipeline.detections import Detections
from torchbgs.pipeline.motion import compute_box_distances
from torchbgs.pipeline.options import SegmentOptions

CONFIRMATION_COUNT = 3  # detections; a track with fewer ends at its first miss
VELOCITY_TIME_CONSTANT = 0.2  # seconds
MIN_MERGED_OVERLAP = 0.3  # of a track's predicted box with the detection that contains it
SIZE_WEIGHT = 0.3  # the cost of a factor of e in area, relative to a distance of one box side
MAX_AREA_RATIO = 10  # a pair that differs more is assigned only if neither has a candidate of similar area
UNASSIGNABLE = 1e6


class TrackPoint(NamedTuple):
    """One object in one frame.

    Attributes:
        id: the track's id, from 1.
        x, y: the centroid.
        x0, y0, x1, y1: the box.
        area: the pixel count.
        merged: whether the object shares its detection with another. The other fields are then estimates.
        detection_index: the index of its detection in the frame.
    """

    id: int
    x: float
    y: float
    x0: int
    y0: int
    x1: int
    y1: int
    area: int
    merged: bool
    detection_index: int


@dataclass(eq=False)
class _Track:
    id: int
    time: float
    position: np.ndarray  # the box, then the centroid
    area: int
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    detection_count: int = 1
    # Whether it was ever apart from all larger detections. If not, it may be a fragment of one of them.
    is_distinct: bool = False

    def predict(self, time: float) -> np.ndarray:
        return (self.position.reshape(3, 2) + self.velocity * (time - self.time)).ravel()

    def move_to(self, position: np.ndarray, time: float) -> None:
        if (interval := time - self.time) > 0:
            gain = max(1 - math.exp(-interval / VELOCITY_TIME_CONSTANT), 1 / self.detection_count)
            self.velocity += gain * ((position[4:] - self.position[4:]) / interval - self.velocity)
        self.position, self.time = position, time
        self.detection_count += 1


def _fit_into_box(positions: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Shift the predicted `positions` (K, 6) of touching objects so that together they fill `box`."""
    points = positions.reshape(-1, 3, 2).copy()
    for axis in range(2):
        low, high = points[:, 0, axis], points[:, 1, axis]
        to_low, to_high = box[axis] - low, box[axis + 2] - high
        shifts = np.where(to_low > to_high, (to_low + to_high) / 2, np.clip(0, to_low, to_high))
        # Where the objects nearly coincide, the box does not show their order, and each keeps its velocity.
        if box[axis + 2] - box[axis] > 1.25 * (high - low).max():
            order = np.argsort(low + high)
            shifts[order[0]], shifts[order[-1]] = to_low[order[0]], to_high[order[-1]]
        points[:, :, axis] += shifts[:, None]
    return points.reshape(-1, 6)


def _solve_assignment(costs: np.ndarray) -> list[tuple[int, int]]:
    """Return the (row, column) pairs of least total cost, among those that cost less than `UNASSIGNABLE`."""
    is_allowed = costs < UNASSIGNABLE
    rows, columns = np.nonzero(is_allowed)
    if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
        from scipy.optimize import linear_sum_assignment  # its import takes longer than a short video

        # A finite cost for no match, so that two poor matches do not outrank one good match.
        rows, columns = linear_sum_assignment(np.where(is_allowed, costs, costs[is_allowed].max() + 0.5))
    return [(row, column) for row, column in zip(rows.tolist(), columns.tolist()) if is_allowed[row, column]]


class Tracker:
    """Assigns detections to tracks by predicted position and area, with the Hungarian method.

    Args:
        options: provides `track_gap` and `track_max_distance`.
    """

    def __init__(self, options: SegmentOptions | None = None) -> None:
        self._options = options or SegmentOptions()
        self._tracks: list[_Track] = []
        self._track_count, self._previous_time = 0, -math.inf

    def update(self, detections: Detections) -> list[TrackPoint]:
        """Consume the next frame, and return its objects in the order of their detections."""
        time, selected = detections.time, detections.select_largest()
        self._tracks = [track for track in self._tracks if self._is_alive(track, time)]
        self._previous_time = time
        if len(selected) == 0:
            return []
        positions = np.hstack([detections.boxes[selected], detections.centroids[selected]])
        areas = detections.areas[selected]
        groups, is_distinct = (
            self._assign_tracks(positions, areas, time),
            self._find_distinct(positions, areas),
        )
        points = []
        for index, (group, position, area) in enumerate(zip(groups, positions, areas.tolist())):
            if len(group) > 1:
                estimates = _fit_into_box(np.stack([track.predict(time) for track in group]), position)
                for track, estimate in zip(group, estimates):
                    track.move_to(estimate, time)
            else:
                if group:
                    group[0].move_to(position, time)
                else:
                    self._track_count += 1
                    group.append(_Track(self._track_count, time, position, area))
                    self._tracks.append(group[0])
                group[0].area = area
                group[0].is_distinct |= bool(is_distinct[index])
            for track in group:
                *box, x, y = track.position.tolist()
                x0, y0, x1, y1 = map(round, box)
                geometry = round(x, 2), round(y, 2), x0, y0, x1, y1, track.area
                points.append(TrackPoint(track.id, *geometry, len(group) > 1, int(selected[index])))
        return points

    def _is_alive(self, track: _Track, time: float) -> bool:
        is_confirmed = track.detection_count >= CONFIRMATION_COUNT
        return track.time == self._previous_time or (
            is_confirmed and time - track.time <= self._options.track_gap
        )

    @staticmethod
    def _find_distinct(positions: np.ndarray, areas: np.ndarray) -> np.ndarray:
        boxes = positions[:, :4]
        is_near = compute_box_distances(boxes, boxes) < 0.25 * np.sqrt(areas)
        return ~(is_near & (areas > areas[:, None])).any(1)

    def _assign_tracks(self, positions: np.ndarray, areas: np.ndarray, time: float) -> list[list[_Track]]:
        """Return the tracks of each detection: none if it is new, and several if objects touch."""
        groups: list[list[_Track]] = [[] for _ in positions]
        if not self._tracks:
            return groups
        predicted = np.stack([track.predict(time) for track in self._tracks])
        track_areas = np.array([track.area for track in self._tracks])[:, None]
        track_sides, sides = (each[:, 2:4] - each[:, :2] for each in (predicted, positions))
        offsets = predicted[:, None, 4:] - positions[:, 4:]
        distances = np.linalg.norm(offsets, axis=-1)
        distances /= np.maximum(track_sides.max(1)[:, None], sides.max(1))
        log_ratios = np.abs(np.log(areas / track_areas))
        costs = distances + SIZE_WEIGHT * log_ratios
        # An established track outranks a fragment or noise at the same distance.
        costs += 0.25 * np.array([[track.detection_count < CONFIRMATION_COUNT] for track in self._tracks])
        costs[distances > self._options.track_max_distance] = UNASSIGNABLE
        lows = np.maximum(predicted[:, None, :2], positions[:, :2])
        highs = np.minimum(predicted[:, None, 2:4], positions[:, 2:4])
        overlaps = (highs - lows).clip(0).prod(-1) / track_sides.prod(-1)[:, None]
        # A track inside a detection does not jump to a distant one while it touches another object.
        costs[(overlaps.max(1, keepdims=True) >= 2 * MIN_MERGED_OVERLAP) & (overlaps == 0)] = UNASSIGNABLE
        is_similar = (costs < UNASSIGNABLE) & (log_ratios <= math.log(MAX_AREA_RATIO))
        costs[~is_similar & (is_similar.any(0) | is_similar.any(1, keepdims=True))] = UNASSIGNABLE
        assignment = dict(_solve_assignment(costs))
        for row, column in assignment.items():
            groups[column].append(self._tracks[row])
        for row, track in enumerate(list(self._tracks)):
            column = int(overlaps[row].argmax())
            if row in assignment or overlaps[row, column] < MIN_MERGED_OVERLAP or not groups[column]:
                continue
            if not self._is_established(track):
                self._tracks.remove(track)  # a fragment has rejoined its object
            elif self._is_established(groups[column][0]):
                groups[column].append(track)
            else:
                self._tracks.remove(groups[column][0])
                groups[column][0] = track
        return groups

    @staticmethod
    def _is_established(track: _Track) -> bool:
        return track.is_distinct and track.detection_count >= CONFIRMATION_COUNT
