"""The tables and charts that compare the runs of a sweep."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser

from torchbgs.cli.sweep.runs import Run, read_outcome
from torchbgs.io.tables import (
    ExactFloat,
    Row,
    format_latex,
    format_table,
    write_bar_chart,
    write_csv,
    write_text,
)
from torchbgs.lightning.curves import THRESHOLDS, Curve, write_curve_chart
from torchbgs.metrics import label_metrics

REPORT_NAMES = (
    *("ranking.md", "ranking.csv", "ranking.png"),
    *("categories.md", "categories.csv", "categories.tex"),
)
CURVES_NAME = "ranking-curves.png"
METHOD_KEYS = ("model", "weights", "predictions")


class RankedRun(NamedTuple):
    run: Run
    directory: Path
    label: str  # the overrides that vary
    settings: Row  # their values, by key
    scores: Any  # its scores.json, or None
    error: str | None


def parse_settings(overrides: Sequence[str]) -> Row:
    """Return the value of each override by its key: a number, or else text."""
    settings: Row = {}
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        value: Any = override.value()
        if type(value) is int or (type(value) is float and math.isfinite(value)):
            settings[override.key_or_group] = ExactFloat(value) if type(value) is float else value
        else:
            is_text = isinstance(value, str)
            settings[override.key_or_group] = value if is_text else str(override.input_line).partition("=")[2]
    return settings


def rank_runs(directories: Sequence[tuple[Run, Path]]) -> list[RankedRun]:
    """Read each run's results from its directory, and sort by descending F-measure, with failures last."""
    constant = set.intersection(*(set(run.job.overrides) for run, _ in directories))
    ranked = []
    for run, directory in directories:
        varied = [override for override in run.job.overrides if override not in constant]
        label = " ".join(varied or run.job.overrides) or f"model={run.job.method}"
        ranked.append(RankedRun(run, directory, label, parse_settings(varied), *read_outcome(directory)))
    columns = dict.fromkeys(key for each in ranked for key in each.settings)
    ranked = [each._replace(settings=columns | each.settings) for each in ranked]
    return sorted(
        ranked,
        key=lambda each: (each.error is not None, -each.scores["overall"]["f_measure"] if each.scores else 1),
    )


def create_ranking_rows(ranked: Sequence[RankedRun]) -> list[Row]:
    rows = []
    for rank, each in enumerate(ranked, 1):
        row: Row = {"Rank": None if each.error else rank, "Run": each.run.number, "Settings": each.label}
        row |= each.settings
        if each.scores:
            row |= label_metrics(each.scores["overall"])
            if best := each.scores.get("best_threshold"):
                row |= {"Best threshold": ExactFloat(best["threshold"]), "Best F-measure": best["f_measure"]}
        rows.append(row | {"Error": each.error} if each.error else row)
    return rows


def create_category_rows(ranked: Sequence[RankedRun]) -> list[Row]:
    """Return each method's F-measure by category, or by video if the dataset has no categories."""
    rows = []
    for each in ranked:
        row: Row = {"Method": each.run.job.method}
        row |= {key: value for key, value in each.settings.items() if key not in METHOD_KEYS}
        groups: Mapping[str, Any] = each.scores["categories"]
        for name, metrics in (each.scores["videos"] if list(groups) == ["."] else groups).items():
            row[f"{name}/" if name in (*row, "Overall") else name] = metrics["f_measure"]
        rows.append(row | {"Overall": each.scores["overall"]["f_measure"]})
    return rows


def read_overall_curve(path: Path) -> Curve:
    """Read the last curve of a `curves.csv`."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))[-len(THRESHOLDS) :]
    return Curve(*([float(row[name]) for row in rows] for name in ("Precision", "Recall", "F-measure")))


def write_reports(ranked: Sequence[RankedRun], directory: Path) -> str:
    """Write the files of `REPORT_NAMES` and any curves to `directory`, and return the ranking as plain text."""
    rows = create_ranking_rows(ranked)
    write_csv(directory / "ranking.csv", rows)
    if any(each.settings for each in ranked):  # the columns of the settings say the same
        rows = [{name: cell for name, cell in row.items() if name != "Settings"} for row in rows]
    write_text(directory / "ranking.md", format_table(rows, markdown=True))
    if complete := [each for each in ranked if not each.error]:
        labelled = {f"{rank}. {each.label}": each for rank, each in enumerate(complete, 1)}
        bars = {label: {"": each.scores["overall"]["f_measure"]} for label, each in labelled.items()}
        write_bar_chart(directory / "ranking.png", bars, "Overall F-measure")
        category_rows = create_category_rows(complete)
        write_csv(directory / "categories.csv", category_rows)
        write_text(directory / "categories.md", format_table(category_rows, markdown=True))
        write_text(directory / "categories.tex", format_latex(category_rows))
        paths = {label: each.directory / "curves.csv" for label, each in labelled.items()}
        if curves := [(label, read_overall_curve(path)) for label, path in paths.items() if path.exists()]:
            write_curve_chart(directory / CURVES_NAME, curves)
    return format_table(rows)
