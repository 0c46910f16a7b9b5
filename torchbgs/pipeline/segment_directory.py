"""The output directory of one input of `segment`."""

import json
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import Any

from torchbgs.io.tables import write_text
from torchbgs.pipeline.output_directory import (
    InputPaths,
    create_conflict_error,
    lock_output_directory,
    remove_paths,
)
from torchbgs.pipeline.run_record import (
    ANALYSIS_OPTIONS,
    RECORD_NAME,
    RunRecord,
    find_changed_settings,
    read_run_record,
)

# The outputs by the option that enables them: those that need the model, and those that follow from them.
MODEL_OUTPUTS = {
    "masks": ["masks"],
    "overlay": ["overlay.mp4"],
    "detections": ["detections.jsonl"],
    "background": ["background.png"],
    "save_stream": ["stream.safetensors"],
}
ANALYSIS_OUTPUTS = {
    "events": ["events.jsonl", "events.csv", "report.html", "thumbnails"],
    "clips": ["clips"],
    "tracks": ["tracks.csv"],
}
# Other files in these subdirectories belong to the user.
FILE_PATTERNS = {
    "masks": r"\d{8,}\.png",
    "thumbnails": r"(\d{8,}|frame)\.jpg",
    "clips": r"\d{4,}\.(mp4|mkv|avi|mov)",
}
# Users annotate these outputs, so `run.json` holds their checksums.
TABLE_NAMES = ("events.jsonl", "events.csv", "tracks.csv")


class Work(Enum):
    """What a run has to compute."""

    NONE = auto()
    ANALYSIS = auto()  # events and tracks, from the stored detections
    ALL = auto()


def _list_names(outputs: dict[str, list[str]], settings: dict[str, Any] | None = None) -> list[str]:
    """Return the names of `outputs`; with `settings`, of those that it enables."""
    return [name for key, names in outputs.items() if settings is None or settings.get(key) for name in names]


def count_events(directory: Path) -> int:
    """Return the number of lines in the `events.jsonl` of `directory`, or 0 if there is none."""
    with suppress(FileNotFoundError), (directory / "events.jsonl").open("rb") as file:
        return sum(1 for _ in file)
    return 0


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


class SegmentDirectory:
    """The results of one input. They are written in place, and `run.json` says whether they are complete.

    Args:
        path: the directory.
        record: the run record, with the fingerprint of the "input".
        overwrite: whether the results of another run may be replaced.
        input_paths: the files and directories that the run reads, which are never replaced.
    """

    def __init__(
        self, path: Path, record: RunRecord, overwrite: bool = False, input_paths: InputPaths | None = None
    ) -> None:
        self.path, self.overwrite = path, overwrite
        self._record, self._input_paths = record, input_paths or InputPaths()

    def get_mask_path(self, index: int) -> Path:
        """Return the path of the mask of frame `index`. The names sort in order for a month of video."""
        return self.path / "masks" / f"{index:08d}.png"

    def write_record(self, status: str, **fields: Any) -> None:
        """Write `run.json` atomically, with `status` and the additional `fields`."""
        write_text(
            self.path / RECORD_NAME, json.dumps({"status": status, **fields, **self._record}, indent=2)
        )

    def compute_checksums(self) -> dict[str, int]:
        """Return the "checksums" of the run record: the CRC-32 of each of `TABLE_NAMES` that exists."""
        return {path.name: _compute_checksum(path) for path in self._list_files(TABLE_NAMES)}

    def _rename_edited_tables(self, earlier: RunRecord, names: list[str]) -> None:
        """Rename the tables among `names` that have changed since `earlier` wrote them."""
        checksums = earlier.get("checksums", {})
        for path in self._list_files(name for name in names if name in checksums):
            if _compute_checksum(path) != checksums[path.name]:
                targets = (path.with_stem(f"{path.stem}-edited-{number}") for number in count(1))
                target = path.rename(next(each for each in targets if not each.exists()))
                warnings.warn(f"{path} was edited, and is kept as {target.name}", stacklevel=1)

    def _get_max_clip_number(self) -> int:
        """Return the highest number that a clip of the recorded run can have."""
        record = read_run_record(self.path)
        if record.get("status") == "finished" and not record.get("recomputing"):
            return record.get("events") or 0
        max_open_count = len(record.get("settings", {}).get("regions") or [None])
        return max(record.get("events") or 0, count_events(self.path) + max_open_count)

    def get_required_work(self) -> Work:
        """Compare the directory's contents with this run.

        Raises:
            FileExistsError: if the directory holds other files or another run's results.
        """
        if self.overwrite:
            return Work.ALL
        earlier, settings = read_run_record(self.path), self._record["settings"]
        if not earlier:
            if self.path.exists() and any(not path.name.startswith(".") for path in self.path.iterdir()):
                raise create_conflict_error(self.path, "other files")
            return Work.ALL
        changed_keys = self._validate_earlier_run(earlier)
        if earlier["status"] != "finished" or not self._has_outputs(MODEL_OUTPUTS, earlier):
            return Work.ALL
        if changed_keys or earlier.get("recomputing") or not self._has_outputs(ANALYSIS_OUTPUTS, earlier):
            return Work.ANALYSIS if settings["detections"] else Work.ALL
        return Work.NONE

    def _validate_earlier_run(self, earlier: RunRecord) -> list[str]:
        """Return the settings that differ from `earlier`, or raise if this run may not replace its files."""
        old_input, new_input = earlier["input"], self._record["input"]
        is_repaired = earlier["status"] != "finished" and old_input["path"] == new_input["path"]
        if old_input != new_input and not is_repaired:
            raise create_conflict_error(self.path, "results for another input")
        changed_keys = find_changed_settings(earlier, self._record)
        free_keys = ANALYSIS_OPTIONS if self._record["settings"]["detections"] else ()
        differences = ["files"] if earlier["files"] != self._record["files"] else []
        if keys := [key for key in changed_keys if key not in free_keys]:
            differences.append(f"settings ({', '.join(keys)})")
        if differences:
            raise create_conflict_error(self.path, f"results for different {' and '.join(differences)}")
        if not earlier.get("recomputing"):
            # Of these outputs, release 0.1, which has no setting `tracks`, wrote only the first.
            is_current = "tracks" in earlier["settings"]
            written = _list_names(ANALYSIS_OUTPUTS, earlier["settings"])[: None if is_current else 1]
            unwritten = [name for name in _list_names(ANALYSIS_OUTPUTS) if name not in written]
            # A new clip could take any four-digit name.
            foreign = [
                path
                for path in self._list_files(unwritten)
                if path.parent != self.path / "clips" or len(path.stem) == 4
            ]
            if foreign:
                raise create_conflict_error(self.path, f"{foreign[0].name}, which is not a result")
        return changed_keys

    def _has_outputs(self, outputs: dict[str, list[str]], earlier: RunRecord) -> bool:
        counts = {"masks": earlier["frames"], "clips": earlier.get("events") or 0}
        names = _list_names(outputs, self._record["settings"])
        return all(len(self._list_files([name])) >= counts.get(name, 1) for name in names)

    def _list_files(self, names: Iterable[str]) -> list[Path]:
        """Return the existing files of the outputs `names`."""
        files = []
        for name in names:
            if pattern := FILE_PATTERNS.get(name):
                files += [path for path in (self.path / name).glob("*") if re.fullmatch(pattern, path.name)]
            elif (self.path / name).exists(follow_symlinks=False):
                files.append(self.path / name)
        return files

    def _remove_outputs(self, names: list[str], max_clip_number: int) -> None:
        for path in reversed(self._list_files(names)):  # `events.jsonl` outlasts the clips that it counts
            if path.parent != self.path / "clips" or int(path.stem) <= max_clip_number:
                path.unlink()
        for name in FILE_PATTERNS.keys() & names:
            with suppress(OSError):  # it is missing, or holds the user's files
                (self.path / name).rmdir()

    @contextmanager
    def _lock(self) -> Iterator[None]:
        names = _list_names(MODEL_OUTPUTS | ANALYSIS_OUTPUTS)
        self._input_paths.validate_outputs(self.path / name for name in names)
        self._input_paths.validate_outputs([self.path], include_contents=False)
        with lock_output_directory(self.path):
            self.get_required_work()  # another run may have written here since the job was queued
            yield

    @contextmanager
    def open_for_writing(self) -> Iterator[None]:
        """Lock the directory, mark it unfinished and delete earlier results.

        Raises:
            FileExistsError: if it is locked, holds another run's results, or holds one of `input_paths`.
        """
        with self._lock():
            names, max_clip_number = (
                _list_names(MODEL_OUTPUTS | ANALYSIS_OUTPUTS),
                self._get_max_clip_number(),
            )
            if self.overwrite:
                max_clip_number = max(max_clip_number, 9999)
            else:
                self._rename_edited_tables(read_run_record(self.path), names)
            self.write_record("unfinished")
            self._remove_outputs(names, max_clip_number)
            yield

    @contextmanager
    def stage_analysis(self) -> Iterator[Path]:
        """Lock the directory, and yield an empty one for `commit_analysis`. Raises as `open_for_writing` does."""
        staging_directory = self.path / ".analysis"
        with self._lock():
            remove_paths([staging_directory])
            staging_directory.mkdir()
            try:
                yield staging_directory
            finally:
                remove_paths([staging_directory])

    def commit_analysis(self, staging_directory: Path, kept_names: list[str], **fields: Any) -> None:
        """Replace the analysis, except `kept_names`, by the staged files, and record `fields` in `run.json`."""
        earlier, max_clip_number = read_run_record(self.path), self._get_max_clip_number()
        names = [name for name in _list_names(ANALYSIS_OUTPUTS) if name not in kept_names]
        self._rename_edited_tables(earlier, names)
        if "initialization" not in earlier["settings"]:  # the masks remain those of release 0.1
            settings = {
                key: value for key, value in self._record["settings"].items() if key != "initialization"
            }
            self._record = self._record | {"settings": settings}
        self.write_record("finished", **fields, recomputing=True)  # if the process dies, a rerun recomputes
        self._remove_outputs(names, max_clip_number)
        for path in sorted(staging_directory.rglob("*")):
            target = self.path / path.relative_to(staging_directory)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            else:
                path.replace(target)
        kept_checksums = {
            name: value for name, value in earlier.get("checksums", {}).items() if name in kept_names
        }
        self.write_record("finished", **fields, checksums=self.compute_checksums() | kept_checksums)
