"""Which detections move. Only stored quantities are used, so that events can be recomputed without the model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchbgs.pipeline.detections import Detections

MEMORY = 1.0  # seconds for which an anchor outlasts its last match, and for which it counts as recently moved
MAX_ANCHOR_COUNT = 1024  # bounds the cost of a mask that is all noise
MIN_DISPLACEMENT = 1.5  # in the model's pixels, since a mask's boundary jitters by one
RELATIVE_DISPLACEMENT = 0.05  # as a fraction of the box's side
SMALL_AREA = 0.005  # as a fraction of the frame


class Motion(NamedTuple):
    """Two bool arrays (N,) over a frame's detections."""

    is_moving: np.ndarray
    is_new: np.ndarray  # it appeared or grew, without moving: an entering object, or noise


def compute_box_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Chebyshev distances (N, M) between boxes (N, 4) and (M, 4); negative where they overlap."""
    # Nested in one expression, these calls take mypy three minutes.
    leading_gaps = first[:, None, :2] - second[:, 2:4]
    trailing_gaps = second[:, :2] - first[:, None, 2:4]
    gaps = np.maximum(leading_gaps, trailing_gaps)
    return np.maximum(gaps[..., 0], gaps[..., 1])


class MotionDetector:
    """Compares each detection with anchors: the positions at which objects were seen in the last second.

    An anchor does not follow its object, so slow displacement accumulates. A detection that matches no anchor is
    moving in two cases:

    - It extends beyond all anchors. If it is small it must also translate, since a highlight grows in place.
    - It lies inside an anchor that was moving. That holds for an object that leaves the view, and not for a parked
      one that the background absorbs.

    Args:
        size: the source's (H, W).
        downscale: the size of the model's pixel, in source pixels.
    """

    def __init__(self, size: Sequence[int], downscale: float = 1) -> None:
        self._min_displacement = MIN_DISPLACEMENT * downscale
        self._small_area = SMALL_AREA * math.prod(size)
        self._max_speed = math.hypot(*size)  # pixels per second
        self._anchors = np.zeros((0, 6))  # the box, then the centroid
        self._matched_times, self._moved_times = np.zeros(0), np.zeros(0)
        self._previous_boxes = np.zeros((0, 4), np.int64)
        self._previous_times = -math.inf, -math.inf  # of the last two frames

    def update(self, detections: Detections) -> Motion:
        """Consume the next frame, and classify its detections."""
        motion = Motion(*np.zeros((2, len(detections.boxes)), bool))
        selected = detections.select_largest()
        boxes = detections.boxes[selected]
        if len(boxes):
            positions = np.hstack([boxes, detections.centroids[selected]])
            is_small = detections.areas[selected] < self._small_area
            motion.is_moving[selected], motion.is_new[selected] = self._classify(
                positions, is_small, detections.time
            )
        self._previous_boxes, self._previous_times = boxes, (self._previous_times[1], detections.time)
        return motion

    def _classify(self, positions: np.ndarray, is_small: np.ndarray, time: float) -> Motion:
        """Classify `positions` (N, 6), and make an anchor of each that matches none."""
        # At any frame rate, anchors outlast one bad frame.
        oldest_time = min(time - MEMORY, self._previous_times[0])
        kept = np.flatnonzero(self._matched_times >= oldest_time)[-MAX_ANCHOR_COUNT:]
        anchors, moved_times = self._anchors[kept], self._moved_times[kept]
        sides = anchors[:, 2:4] - anchors[:, :2]
        tolerances = np.tile(np.maximum(self._min_displacement, RELATIVE_DISPLACEMENT * sides), 3).T[:, None]
        offsets = positions.T[:, :, None] - anchors.T[:, None]  # (6, N, M)
        has_increased, has_decreased = offsets > tolerances, offsets < -tolerances
        is_match = ~(has_increased | has_decreased).any(0)
        is_inside = ~(has_decreased[:2] | has_increased[2:4]).any(0)
        is_shifted = (has_increased[:2] & has_increased[2:4] | has_decreased[:2] & has_decreased[2:4]).any(0)
        is_unmatched, is_occupied = ~is_match.any(1), is_match.any(0)

        max_sides = (positions[:, 2:4] - positions[:, :2]).max(1, keepdims=True)
        reach = np.maximum(2 * max_sides, self._max_speed * (time - self._previous_times[1]))
        has_predecessor = (compute_box_distances(positions, self._previous_boxes) <= reach).any(1)
        is_near = compute_box_distances(positions, anchors) <= reach
        has_translated = (is_shifted & is_near & ~is_occupied).any(1)
        has_grown = is_unmatched & ~is_inside.any(1)
        was_moving = np.isfinite(moved_times) & (moved_times >= oldest_time)
        is_continuation = is_unmatched & (is_inside & was_moving).any(1)
        is_moving = has_predecessor & (has_grown & (has_translated | ~is_small) | is_continuation)

        matched_times = np.where(is_occupied, time, self._matched_times[kept])
        self._anchors = np.vstack([anchors, positions[is_unmatched]])
        self._matched_times = np.append(matched_times, np.full(is_unmatched.sum(), time))
        self._moved_times = np.append(moved_times, np.where(is_moving[is_unmatched], time, -math.inf))
        return Motion(is_moving, has_grown & ~is_moving)
