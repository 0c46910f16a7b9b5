"""Tables of scores as Markdown, LaTeX, CSV and bar charts. Names are escaped in each format."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from torchbgs.utils.atomic import write_atomically

Cell = str | int | float | None
Row = dict[str, Cell]

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
SPREADSHEET_CONVERTED = re.compile(rf"[\W\d]|(true|false)$|({MONTHS})[a-z]*[\W\d]+$", re.IGNORECASE)


def _list_columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


class ExactFloat(float):
    """A setting's value, which a table shows with all its digits."""


def format_table(rows: Sequence[Row], markdown: bool = False) -> str:
    """Format `rows` as an aligned plain or Markdown table, with floats to four decimals."""
    return _tabulate_rows(rows, "pipe" if markdown else "simple")


def format_latex(rows: Sequence[Row]) -> str:
    """Format `rows` as a LaTeX `tabular` for the booktabs package, with floats to four decimals."""
    # tabulate does not escape these: a row's line break would consume a following `[` or `*`, and `--` is a dash.
    text = re.sub(r"[\[*]|-(?=-)", r"{\g<0>}", _tabulate_rows(rows, "latex_booktabs"))
    return text.replace("|", r"\textbar{}")


def _tabulate_rows(rows: Sequence[Row], style: str) -> str:
    def format_cell(cell: Cell) -> str:
        is_rounded = isinstance(cell, float) and not isinstance(cell, ExactFloat)
        text = f"{cell:.4f}" if is_rounded else "" if cell is None else str(cell)
        text = re.sub(r"[\x00-\x1f\x7f]", " ", text)
        return re.sub(r"[\\`*\[\]<>|&$~]|\b_|_\b", r"\\\g<0>", text) if style == "pipe" else text

    columns = _list_columns(rows)
    cells = [[format_cell(row.get(column)) for column in columns] for row in rows]
    align = [
        "left" if any(isinstance(row.get(column), str) for row in rows) else "right" for column in columns
    ]
    return tabulate(cells, list(map(format_cell, columns)), style, disable_numparse=True, colalign=align)


def write_text(path: Path, text: str) -> None:
    """Write `text` and a final newline atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text + "\n", "utf-8")


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Write `rows` atomically. Text that a spreadsheet would convert or evaluate gets a leading apostrophe."""

    def escape_cell(cell: Cell) -> Cell:
        return f"'{cell}" if isinstance(cell, str) and SPREADSHEET_CONVERTED.match(cell) else cell

    columns = _list_columns(rows)
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(escape_cell, columns))
        writer.writerows([escape_cell(row.get(column)) for column in columns] for row in rows)


def write_bar_chart(
    path: Path,
    bars: Mapping[str, Mapping[str, float]],
    axis_label: str,
    error_bars: Mapping[tuple[str, str], float] | None = None,
) -> None:
    """Write a horizontal bar chart.

    Args:
        path: the image file.
        bars: the values by group, then by series. Each series has one colour.
        axis_label: the label of the value axis.
        error_bars: the half-length of the error bars, by group and series.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    series = list(dict.fromkeys(name for group in bars.values() for name in group))
    thickness = 0.8 / len(series)
    with rc_context({"text.parse_math": False}), write_atomically(path) as temporary_path:
        figure = Figure(figsize=(7, 0.8 + len(bars) * (0.15 + 0.2 * len(series))))
        axes = figure.subplots()
        for index, name in enumerate(series):
            values = {row: group[name] for row, group in enumerate(bars.values()) if name in group}
            positions = [row - 0.4 + (index + 0.5) * thickness for row in values]
            errors = [(error_bars or {}).get((key, name), 0) for key in bars if name in bars[key]]
            container = axes.barh(
                positions, list(values.values()), thickness, xerr=errors if any(errors) else None, label=name
            )
            axes.bar_label(container, fmt="%.3f", padding=2, fontsize=8)
        axes.set_yticks(range(len(bars)), list(bars))
        axes.set_xlabel(axis_label)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        if len(series) > 1:
            axes.legend(loc="upper left", bbox_to_anchor=(1.03, 1), frameon=False)
        figure.savefig(temporary_path, dpi=120, bbox_inches="tight")
