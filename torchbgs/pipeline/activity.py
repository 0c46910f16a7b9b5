"""When and where there was motion, in constant memory."""

import math
from collections.abc import Sequence

import numpy as np

BIN_COUNT = 600
HEAT_MAP_SIDE = 160


class Activity:
    """Accumulates the moving boxes of a video with frames of `size`, (H, W).

    Attributes:
        start, end: the times of the first and the latest frame, in seconds.
        bin_duration: the seconds per bin of the timeline. It doubles whenever the bins are full.
        timeline: the greatest moving area in each bin, in pixels.
        heat_map: for each cell of the frame, the number of moving boxes that have covered it.
    """

    def __init__(self, size: Sequence[int], start: float, frame_interval: float) -> None:
        self.size, self.start, self.end = size, start, start
        self.bin_duration, self.timeline = max(frame_interval, 0.2), np.zeros(BIN_COUNT)
        self._scale = min(1, HEAT_MAP_SIDE / max(size))
        self.heat_map = np.zeros([math.ceil(side * self._scale) for side in size])

    def update(self, time: float, boxes: np.ndarray, area: int) -> None:
        """Consume a frame whose moving `boxes` hold `area` pixels."""
        self.end = time
        while (index := int((time - self.start) / self.bin_duration + 1e-3)) >= BIN_COUNT:
            self.timeline = np.pad(self.timeline.reshape(-1, 2).max(1), (0, BIN_COUNT // 2))
            self.bin_duration *= 2
        self.timeline[index] = max(self.timeline[index], area)
        for left, top, right, bottom in (boxes * self._scale).tolist():
            self.heat_map[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] += 1
