"""The numbered run directories of a sweep."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from torchbgs.cli.sweep.jobs import Job

RUNS_NAME, KEY_NAME, ERROR_NAME = "sweep-runs", "job-key.txt", "error.txt"


class Run(NamedTuple):
    job: Job
    number: int
    is_finished: bool  # by an earlier sweep


def read_outcome(directory: Path) -> tuple[dict[str, Any] | None, str | None]:
    """Return a run's `scores.json` and its error message. A run that scored only some videos has both."""
    if (directory / ERROR_NAME).exists():
        return None, (directory / ERROR_NAME).read_text("utf-8").splitlines()[0]
    if not (directory / "scores.json").exists():
        return None, "it did not finish"
    scores = json.loads((directory / "scores.json").read_bytes())
    return scores, f"could not score {', '.join(scores['failures'])}" if scores["failures"] else None


def list_run_directories(runs_directory: Path) -> list[Path]:
    """Return the numbered directories that a sweep created. Release 0.1 wrote no `KEY_NAME`."""
    paths = [
        path
        for path in runs_directory.glob("*/")
        if path.name.isdecimal() and any((path / name).exists() for name in (KEY_NAME, ".hydra"))
    ]
    return sorted(paths, key=lambda path: int(path.name))


def assign_run_numbers(jobs: Sequence[Job], earlier_directories: Sequence[Path]) -> list[Run]:
    """Give each job the number of the earlier run with its key, or else the lowest unused number.

    Raises:
        FileExistsError: if an earlier run has scores and is not one of `jobs`.
    """
    earlier: dict[str, list[Path]] = defaultdict(list)
    for directory in earlier_directories:
        key_path = directory / KEY_NAME
        earlier[key_path.read_text("utf-8").strip() if key_path.exists() else ""].append(directory)
    matches = [earlier[job.key].pop(0) if earlier[job.key] else None for job in jobs]
    for directory in earlier_directories:
        if directory not in matches and read_outcome(directory)[0]:
            raise FileExistsError(
                f"{directory} holds a run that this sweep does not repeat, or whose data or code has changed: "
                "list its values too, or use another --out, or --overwrite"
            )
    used_numbers = {int(directory.name) for directory in matches if directory}
    free_numbers = (number for number in count() if number not in used_numbers)
    return [
        Run(job, int(match.name), read_outcome(match)[1] is None)
        if match
        else Run(job, next(free_numbers), False)
        for job, match in zip(jobs, matches)
    ]
