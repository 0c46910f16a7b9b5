"""The result of an evaluation, and its files."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torchbgs.io.tables import Row, write_csv, write_text
from torchbgs.lightning.curves import Curve, average_curves, write_curve_chart
from torchbgs.metrics import Counts, Metrics, average_by_category, average_metrics, label_metrics

CURVE_NAMES = ("curves.csv", "curves.png")


class GroundTruthSummary(NamedTuple):
    encoding: str  # the name of the label encoding
    scored_frames: int


class VideoResult(NamedTuple):
    counts: Counts
    ground_truth: GroundTruthSummary
    curve: Curve | None


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation.

    Attributes:
        videos: the pixel counts of each scored video, by name.
        failures: the error message for each video that could not be scored.
        ground_truth: the label encoding and the number of scored frames of each scored video.
        initialization: "first_frame" for causal scores, or "estimate". None for another program's masks.
        curves: the precision-recall curve of each scored video, if they were requested.
    """

    videos: dict[str, Counts]
    failures: dict[str, str]
    ground_truth: dict[str, GroundTruthSummary] = field(default_factory=dict)
    initialization: str | None = "first_frame"
    curves: dict[str, Curve] = field(default_factory=dict)

    @staticmethod
    def from_results(results: Mapping[str, VideoResult | str], initialization: str | None) -> "Scores":
        """Collect each video's result or error message, in the order of the names."""
        items = sorted(results.items())
        scored = {name: result for name, result in items if isinstance(result, VideoResult)}
        return Scores(
            {name: result.counts for name, result in scored.items()},
            {name: result for name, result in items if isinstance(result, str)},
            {name: result.ground_truth for name, result in scored.items()},
            initialization,
            {name: result.curve for name, result in scored.items() if result.curve},
        )

    @property
    def overall_curve(self) -> Curve:
        """The mean of the categories' mean curves.

        Raises:
            ValueError: if these scores have no curves.
        """
        if not self.curves:
            raise ValueError("these scores have no curves: evaluate with curves=True")
        return average_curves(self.curves)

    @property
    def overall(self) -> Metrics:
        """The mean of the categories' means, as in CDnet."""
        return average_metrics(average_by_category(self.videos).values())

    def check(self) -> "Scores":
        """Return these scores if every video was scored.

        Raises:
            ValueError: naming each video that failed, and the cause.
        """
        if self.failures:
            raise ValueError("; ".join(f"{name}: {reason}" for name, reason in self.failures.items()))
        return self

    def to_rows(self) -> list[Row]:
        """Return a table row per video, per category if there are several, and for the overall mean."""
        rows = [(name, counts.metrics()) for name, counts in self.videos.items()]
        categories = average_by_category(self.videos)
        if 1 < len(categories) < len(self.videos):
            rows += [(f"Mean of {name}", metrics) for name, metrics in categories.items()]
        video_count = len(self.videos) + len(self.failures)
        coverage = f" (only {len(self.videos)} of {video_count} videos)" if self.failures else ""
        rows.append((f"Overall{coverage}", self.overall))
        return [{"Video": name, **label_metrics(metrics)} for name, metrics in rows]

    def save(self, directory: Path, **fields: Any) -> None:
        """Write `scores.csv`, any curves, and `scores.json` with the additional `fields` to `directory`."""
        record: dict[str, Any] = {
            "videos": {name: counts.metrics() | asdict(counts) for name, counts in self.videos.items()},
            "categories": average_by_category(self.videos),
            "overall": self.overall,
            "initialization": self.initialization,
            "failures": self.failures,
            "ground_truth": {name: summary._asdict() for name, summary in self.ground_truth.items()},
        }
        if self.curves:
            record["best_threshold"] = self.overall_curve.find_best_point()
            curves = [*self.curves.items(), ("Overall", self.overall_curve)]
            rows: list[Row] = [{"Video": name, **row} for name, curve in curves for row in curve.to_rows()]
            write_csv(directory / CURVE_NAMES[0], rows)
            write_curve_chart(directory / CURVE_NAMES[1], curves[-1:] + curves[:-1] * (len(curves) > 2))
        write_csv(directory / "scores.csv", self.to_rows())
        write_text(directory / "scores.json", json.dumps(record | fields, indent=2))
