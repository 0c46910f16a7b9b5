"""CDnet's scoring: sum pixel counts over a video, and divide once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from statistics import fmean

import torch
from torch import Tensor

# The labels of ground truth, an int8 tensor.
IGNORED, BACKGROUND, FOREGROUND = -1, 0, 1

METRIC_LABELS = {
    "recall": "Recall",
    "specificity": "Specificity",
    "fpr": "FPR",
    "fnr": "FNR",
    "pwc": "PWC",
    "precision": "Precision",
    "f_measure": "F-measure",
}
Metrics = dict[str, float]


@dataclass(frozen=True)
class Counts:
    """True and false positives and negatives, in pixels. Counts add with `+`."""

    tp: int = 0
    fp: int = 0
    fn: int = 0
    tn: int = 0

    @classmethod
    def of(cls, mask: Tensor, truth: Tensor) -> "Counts":
        """Count the pixels of a mask against its ground truth.

        Args:
            mask: the bool prediction.
            truth: of the same shape; bool, or int8 with 1 for foreground, 0 for background, -1 for ignored.

        Returns:
            The counts, summed over all dimensions, without the ignored pixels.

        Raises:
            TypeError: if a dtype is not one of these.
            ValueError: if the shapes differ.
        """
        if mask.dtype != torch.bool:
            raise TypeError(f"mask must be bool, got {mask.dtype}: pass `score > 0`")
        if truth.dtype not in (torch.bool, torch.int8):
            raise TypeError(f"truth must be bool, or int8 with 1, 0 and -1, got {truth.dtype}")
        if mask.shape != truth.shape:
            raise ValueError(
                f"mask must have the shape of its ground truth, {tuple(truth.shape)}, got {tuple(mask.shape)}"
            )
        positive, negative = truth == FOREGROUND, truth == BACKGROUND
        cells = (positive & mask, negative & mask, positive & ~mask, negative & ~mask)
        return cls(*torch.stack([cell.count_nonzero() for cell in cells]).tolist())

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.tp + other.tp, self.fp + other.fp, self.fn + other.fn, self.tn + other.tn)

    @property
    def f_measure(self) -> float:
        return _compute_ratio(2 * self.tp, self.fp + self.fn)

    def metrics(self) -> Metrics:
        """Return CDnet's seven metrics. A metric whose denominator is zero is 0."""
        return {
            "recall": _compute_ratio(self.tp, self.fn),
            "specificity": _compute_ratio(self.tn, self.fp),
            "fpr": _compute_ratio(self.fp, self.tn),
            "fnr": _compute_ratio(self.fn, self.tp),
            "pwc": 100 * _compute_ratio(self.fp + self.fn, self.tp + self.tn),
            "precision": _compute_ratio(self.tp, self.fp),
            "f_measure": self.f_measure,
        }


def _compute_ratio(part: int, remainder: int) -> float:
    return part / max(part + remainder, 1)


def average_metrics(rows: Iterable[Metrics]) -> Metrics:
    """Average each metric, as CDnet does over the videos of a category and over the categories."""
    rows = list(rows)
    return {name: fmean(row[name] for row in rows) for name in METRIC_LABELS}


def average_by_category(videos: Mapping[str, Counts]) -> dict[str, Metrics]:
    """Return the mean metrics of each category, from counts under names of the form "category/video"."""
    members = defaultdict(list)
    for name, counts in videos.items():
        members[str(PurePosixPath(name).parent)].append(counts.metrics())
    return {category: average_metrics(rows) for category, rows in members.items()}


def label_metrics(metrics: Metrics) -> Metrics:
    """Return `metrics` keyed by their column headings."""
    return {METRIC_LABELS[name]: value for name, value in metrics.items()}
