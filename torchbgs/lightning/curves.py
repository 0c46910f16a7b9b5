"""Precision-recall curves over the mask threshold, in memory that does not grow with the video."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics.classification import BinaryPrecisionRecallCurve

from torchbgs.io.tables import Row
from torchbgs.metrics import BACKGROUND, FOREGROUND, IGNORED, Counts
from torchbgs.utils.atomic import write_atomically

# From -274 to 274, 0.02 apart near 0 and 4% apart far from it: a score may be a logit or a number of levels.
THRESHOLDS = [float(f"{math.sinh(index / 25) / 2:.3g}") for index in range(-175, 176)]
MAX_LEGEND_LENGTH = 20


class Curve(NamedTuple):
    """The metrics of the mask `score > threshold`, at each of `THRESHOLDS`."""

    precision: list[float]
    recall: list[float]
    f_measure: list[float]

    def find_best_index(self) -> int:
        """Return the index of the highest F-measure. Of equal ones, that of the threshold nearest to 0."""
        return max(range(len(THRESHOLDS)), key=lambda index: (self.f_measure[index], -abs(THRESHOLDS[index])))

    def find_best_point(self) -> dict[str, float]:
        """Return the "threshold" with the highest F-measure, and its "precision", "recall" and "f_measure"."""
        index = self.find_best_index()
        return {
            "threshold": THRESHOLDS[index],
            **{name: values[index] for name, values in self._asdict().items()},
        }

    def to_rows(self) -> list[Row]:
        return [
            dict(zip(("Threshold", "Precision", "Recall", "F-measure"), row))
            for row in zip(THRESHOLDS, *self)
        ]


class CurveAccumulator(BinaryPrecisionRecallCurve):
    """torchmetrics' binned curve, for signed scores and the labels of `read_ground_truth`."""

    thresholds: Tensor  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__(thresholds=THRESHOLDS, validate_args=False, sync_on_compute=False)

    def update(self, preds: Tensor, target: Tensor) -> None:
        """Add a frame. The inherited method applies a sigmoid, and passes over the pixels once per threshold."""
        bin_count = len(THRESHOLDS) + 1
        bins = torch.bucketize(preds.float().contiguous(), self.thresholds)  # the thresholds below each score
        histogram = (bins + bin_count * (target.long() - IGNORED)).flatten().bincount(minlength=3 * bin_count)
        cumulative = histogram.view(3, bin_count)[[BACKGROUND - IGNORED, FOREGROUND - IGNORED]].cumsum(1)
        negatives = cumulative[:, :-1].T
        self.confmat += torch.stack([negatives, cumulative[:, -1] - negatives], -1)

    def compute_curve(self) -> Curve:
        """Return the curve. As in CDnet, a metric whose denominator is zero is 0."""
        precision, recall, _ = self.compute()
        f_measures = [Counts(tp, fp, fn, tn).f_measure for (tn, fp), (fn, tp) in self.confmat.tolist()]
        return Curve(precision[:-1].nan_to_num().tolist(), recall[:-1].nan_to_num().tolist(), f_measures)


def average_curves(videos: Mapping[str, Curve]) -> Curve:
    """Average at each threshold: over the videos of a category, and then over the categories."""
    categories = defaultdict(list)
    for name, curve in videos.items():
        categories[PurePosixPath(name).parent].append(curve)
    means = [
        torch.tensor(curves, dtype=torch.float64, device="cpu").mean(0) for curves in categories.values()
    ]
    return Curve(*torch.stack(means).mean(0).tolist())


def write_curve_chart(path: Path, curves: Sequence[tuple[str, Curve]]) -> None:
    """Plot the named `curves`, each with a dot at its best threshold. The first 20 are in the legend."""
    from matplotlib import rc_context, rcParams
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    with rc_context({"text.parse_math": False}), write_atomically(path) as temporary_path:
        figure = Figure(figsize=(5, 5))
        axes = figure.subplots()
        axes.set_prop_cycle(cycler(linestyle=["-", "--"]) * rcParams["axes.prop_cycle"])
        lines, labels = [], []
        for index, (name, curve) in enumerate(curves):
            best = curve.find_best_index()
            # Past its maximum, precision falls because an empty mask counts as 0.
            stop = max(best, curve.precision.index(max(curve.precision))) + 1
            style = (
                {"marker": "o", "markevery": [best]}
                if index < MAX_LEGEND_LENGTH
                else {"color": "0.8", "zorder": 1}
            )
            if len(set(curve.recall[:stop])) <= 2:  # binary masks have one operating point, and no curve
                style["linestyle"] = "none"
            lines += axes.plot(curve.recall[:stop], curve.precision[:stop], clip_on=False, **style)  # type: ignore[arg-type]
            labels.append(f"{name}: F {curve.f_measure[best]:.3f} at threshold {THRESHOLDS[best]:g}")
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))
        axes.spines[["top", "right"]].set_visible(False)
        entries = lines[:MAX_LEGEND_LENGTH], labels[:MAX_LEGEND_LENGTH]
        axes.legend(*entries, loc="upper left", bbox_to_anchor=(1.03, 1), frameon=False, fontsize=8)
        figure.savefig(temporary_path, dpi=150, bbox_inches="tight")
