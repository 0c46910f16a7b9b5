"""The objects of one frame, and their lines in `detections.jsonl`."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchbgs.functional.boxes import find_components
from torchbgs.io.records import read_json_lines

# Motion and tracks compare all pairs of objects, so they consider only the largest ones in a frame.
MAX_OBJECT_COUNT = 256


@dataclass(frozen=True)
class Detections:
    """The connected components of one frame's mask, in the source's coordinates.

    Attributes:
        index: the frame's index in the source.
        time: seconds since the start of the source.
        boxes: `x0, y0, x1, y1`, int64 (N, 4).
        areas: pixel counts, int64 (N,).
        centroids: `x, y`, float64 (N, 2). The centre of the top left pixel is (0.5, 0.5).
        file: the file that holds the frame, if the source has several.
    """

    index: int
    time: float
    boxes: np.ndarray
    areas: np.ndarray
    centroids: np.ndarray
    file: str | None = None

    def select_largest(self) -> np.ndarray:
        """Return the ascending indices of the `MAX_OBJECT_COUNT` largest objects."""
        return np.sort(np.argsort(-self.areas, kind="stable")[:MAX_OBJECT_COUNT])

    def to_record(self) -> dict[str, Any]:
        """Return the frame's line of `detections.jsonl`, without track ids."""
        location = {"frame": self.index, "time": self.time} | ({"file": self.file} if self.file else {})
        arrays = {"boxes": self.boxes, "areas": self.areas, "centroids": self.centroids}
        return location | {key: array.tolist() for key, array in arrays.items()}


def read_detections(path: Path) -> Generator[Detections, None, None]:
    """Yield the frames of a `detections.jsonl`. Without stored centroids, the boxes' centres are used.

    Raises:
        ValueError: naming the first malformed line.
    """
    for line_number, record in enumerate(read_json_lines(path), 1):
        try:
            boxes = np.array(record["boxes"], np.int64).reshape(-1, 4)
            areas = np.array(record["areas"], np.int64).reshape(len(boxes))
            centroids = np.array(record.get("centroids", (boxes[:, :2] + boxes[:, 2:]) / 2), float)
            index, time, centroids = int(record["frame"]), float(record["time"]), centroids.reshape(-1, 2)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"line {line_number} of {path} is not a detection: {error!r}") from error
        yield Detections(index, time, boxes, areas, centroids, record.get("file"))


@lru_cache(maxsize=16)
def _get_pixel_edges(length: int, source_length: int) -> np.ndarray:
    """Return the edges (length + 1,) of a mask's pixels in the source."""
    indices = interpolate(torch.arange(float(length))[None, None], source_length, mode="nearest-exact")
    return np.concatenate([[0], np.bincount(indices.flatten().long().numpy(), minlength=length).cumsum()])


def measure_components(
    mask: Tensor, size: Sequence[int], min_area: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Measure the 8-connected components that `mask` would have if it were enlarged to `size`.

    Args:
        mask: bool (1, h, w), on the CPU.
        size: the source's (H, W).
        min_area: components with fewer source pixels are omitted.

    Returns:
        The `boxes`, `areas` and `centroids` of `Detections`.
    """
    pixels = mask[0].numpy()
    if not pixels.any():
        return np.zeros((0, 4), np.int64), np.zeros(0, np.int64), np.zeros((0, 2))
    row_edges, column_edges = map(_get_pixel_edges, pixels.shape, size)
    boxes, _, runs = find_components(pixels)
    # In the source, each run is a rectangle.
    top, bottom = row_edges[runs.rows], row_edges[runs.rows + 1]
    left, right = column_edges[runs.lefts], column_edges[runs.rights]
    run_areas = (bottom - top) * (right - left)
    areas, *moments = (
        np.bincount(runs.components, run_areas * factor)
        for factor in (1, (left + right) / 2, (top + bottom) / 2)
    )
    selected = areas >= min_area
    boxes, areas = boxes[selected], areas[selected]
    boxes[:, ::2], boxes[:, 1::2] = column_edges.take(boxes[:, ::2]), row_edges.take(boxes[:, 1::2])
    return boxes, areas.astype(np.int64), (np.stack(moments, 1)[selected] / areas[:, None]).round(2)
