"""JSON Lines and CSV files that grow by one record at a time, and stay valid after a crash or a failed write."""

import codecs
import csv
import io
import json
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torchbgs.io.tables import SPREADSHEET_CONVERTED


class _LineWriter:
    """An unbuffered file that holds only complete lines."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=0)
        self._size = 0

    def _write(self, data: bytes) -> None:
        remainder = data
        try:
            while remainder:
                remainder = remainder[self._file.write(remainder) :]
        except OSError:
            self._file.truncate(self._size)
            raise
        self._size += len(data)

    def close(self) -> None:
        self._file.close()


class JsonLinesWriter(_LineWriter):
    """Writes one JSON object per line."""

    def append(self, record: Mapping[str, Any]) -> None:
        """Write `record` as one line.

        Raises:
            OSError: if the write fails. The partial line is removed.
        """
        self._write(f"{json.dumps(record)}\n".encode())


class CsvWriter(_LineWriter):
    """Writes UTF-8 CSV. Text that a spreadsheet would convert or evaluate gets a leading apostrophe.

    Args:
        path: the destination.
        columns: the header.
        has_user_text: write a byte-order mark, without which Excel misreads non-ASCII text.
    """

    def __init__(self, path: Path, columns: Sequence[str], has_user_text: bool = False) -> None:
        super().__init__(path)
        self._write(codecs.BOM_UTF8 * has_user_text + f"{','.join(columns)}\r\n".encode())

    def append_rows(self, rows: Iterable[Iterable[object]]) -> None:
        """Write `rows`. None is an empty cell.

        Raises:
            OSError: if the write fails. The partial rows are removed.
        """
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_STRINGS).writerows(map(_escape_cell, row) for row in rows)
        self._write(text.getvalue().encode(errors="replace"))


def _escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and SPREADSHEET_CONVERTED.match(cell) else cell


def read_json_lines(path: Path) -> Generator[dict[str, Any], None, None]:
    """Yield the objects of a JSON Lines file.

    Raises:
        ValueError: naming the first line that is not JSON.
    """
    with path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            try:
                yield json.loads(line)
            except ValueError as error:
                raise ValueError(f"line {line_number} of {path} is not JSON: {error}") from error
