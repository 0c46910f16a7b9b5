"""Output directories: one writer at a time, and no file replaced unless the user asks for it."""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

STAGING_NAME = "UNFINISHED"


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its exclusive lock, which the system releases if the process dies.

    Raises:
        FileExistsError: if another run holds the lock.
    """
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise FileExistsError(f"another run is writing to {directory}") from None
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def create_conflict_error(directory: Path, contents: str) -> FileExistsError:
    """Return the error for a `directory` whose `contents` may not be replaced."""
    return FileExistsError(f"{directory} already holds {contents}: use another --out, or --overwrite")


def remove_paths(paths: Iterable[Path]) -> None:
    """Delete files and directory trees. Missing ones are ignored."""
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


class InputPaths:
    """The files and directories that a run reads, resolved once for any number of checks."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._inputs = {path.resolve(): path for path in paths}
        self._ancestors = {parent: path for key, path in self._inputs.items() for parent in key.parents}

    def validate_outputs(self, paths: Iterable[Path], include_contents: bool = True) -> None:
        """Check that none of `paths` is an input or, with `include_contents`, contains one.

        Raises:
            FileExistsError: naming the input.
        """
        for key in map(Path.resolve, paths):
            if path := self._inputs.get(key) or (include_contents and self._ancestors.get(key)):
                raise FileExistsError(f"this run reads {path} and would write there: use another --out")


def _preserve_staged_files(staging_directory: Path) -> None:
    """Rename the staging directory of a killed or interrupted run, unless it holds no result."""
    if any(path.is_file() and not path.name.startswith(".") for path in staging_directory.rglob("*")):
        names = (staging_directory.with_name(f"{STAGING_NAME}-{number}") for number in count(1))
        target = staging_directory.rename(next(path for path in names if not path.exists()))
        warnings.warn(f"moved the files of an interrupted run to {target}", stacklevel=1)


@contextmanager
def stage_output_directory(
    directory: Path,
    output_names: Sequence[str],
    overwrite: bool,
    obsolete_names: Sequence[str] = (),
    input_paths: Sequence[Path] = (),
) -> Iterator[Path]:
    """Yield a staging directory, whose contents are moved into `directory` if the block succeeds.

    Args:
        directory: the output directory, which is locked meanwhile.
        output_names: the files and directories that the block creates.
        overwrite: whether any of those, or of `obsolete_names`, may exist.
        obsolete_names: other results of an earlier run, which are deleted with the replaced ones.
        input_paths: the files and directories that the run reads, which are never replaced.

    Raises:
        FileExistsError: if the directory is locked, holds results and `overwrite` is false, or an input
            would be replaced.
    """
    staging_directory = directory / STAGING_NAME
    replaced_paths = [directory / name for name in (*output_names, *obsolete_names)]
    InputPaths(input_paths).validate_outputs([*replaced_paths, staging_directory])
    with lock_output_directory(directory):
        for path in [] if overwrite else replaced_paths:
            if path.exists():
                raise create_conflict_error(directory, path.name)
        if not overwrite:
            _preserve_staged_files(staging_directory)
        remove_paths([staging_directory])
        staging_directory.mkdir()
        try:
            yield staging_directory
            remove_paths(replaced_paths)
            for path in list(staging_directory.iterdir()):
                path.rename(directory / path.name)
        finally:
            with suppress(OSError):  # a sweep's finished runs stay in it
                staging_directory.rmdir()


def choose_config_name(directory: Path, name: str, marker_name: str, input_paths: Sequence[Path]) -> str:
    """Return the name under which a run saves its resolved config without replacing a file of the user.

    Args:
        directory: the output directory.
        name: the usual name, such as "config.yaml".
        marker_name: a result that every run writes with its config.
        input_paths: the files that the run reads.

    Returns:
        `name`; or its `.resolved.yaml` variant, if a file called `name` is an input or is not a result.
    """
    path = directory / name
    alternative = path.with_suffix(".resolved.yaml")
    is_input = path.resolve() in map(Path.resolve, input_paths)
    is_foreign = path.exists() and not (directory / marker_name).exists()
    return alternative.name if is_input or is_foreign or alternative.exists() else name
