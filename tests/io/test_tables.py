import csv

import pytest
from PIL import Image

from torchbgs.io.tables import format_latex, format_table, write_bar_chart, write_csv


@pytest.mark.parametrize(
    "name", ["=1+1", "+x", "-x", "@SUM(A1)", "\t=x", "007", "2024-01-02", "TRUE", "Mar-1"]
)
def test_name_stays_text_in_a_spreadsheet(tmp_path, name):
    write_csv(tmp_path / "t.csv", [{"Video": name, "F": -0.5}, {"Video": 'é, "a"\nb', "F": 1.0}])
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [["Video", "F"], [f"'{name}", -0.5], ['é, "a"\nb', 1.0]]


def test_name_stays_text_in_markdown_and_on_a_terminal():
    rows = [{"Video": "<b>|[x](y)\n\x1b", "F": 0.5}, {"Video": "1e3"}]
    lines = format_table(rows, markdown=True).splitlines()
    assert r"\<b\>\|\[x\](y)" in lines[2] and "0.5000" in lines[2] and "1e3" in lines[3]
    assert "\x1b" not in format_table(rows)


def test_bar_chart_accepts_any_label(tmp_path):
    write_bar_chart(tmp_path / "bars.png", {r"$\oops$": {"a": 0.5, "b": 0.2}, "two": {"b": -1.0}}, "F")
    assert Image.open(tmp_path / "bars.png").width > 300


def test_name_stays_text_in_latex():
    row = format_latex([{"Method": "[a]*|--\\input{b}_$&%#\n", "F": 0.5}]).splitlines()[4]
    assert row.split() == [
        r"{[}a]{*}\textbar{}{-}-\textbackslash{}input\{b\}\_\$\&\%\#",
        "&",
        "0.5000",
        r"\\",
    ]
