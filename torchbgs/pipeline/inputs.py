"""From the user's inputs to the sources that each get one stream and one output directory."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from torchbgs.io.frame_order import sort_frames
from torchbgs.io.inputs import open_source
from torchbgs.io.joined import open_joined_videos
from torchbgs.io.live import LiveReader
from torchbgs.io.sequences import list_videos
from torchbgs.io.source import Source
from torchbgs.io.urls import STANDARD_INPUT, is_live_address, redact_address
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.run_record import compute_fingerprint

PathLike = str | os.PathLike[str]
GENERIC_DIRECTORY_NAMES = ("input", "frames", "images")


def open_input(path: PathLike, options: SegmentOptions) -> Source:
    """Open one input with the decoding settings of `options`. Close the result if it may be live.

    Args:
        path: a video file, a directory of frames, an image stack, a live source, or a directory of videos,
            which are joined.
        options: the settings.
    """
    if is_live_address(path):
        return LiveReader(os.fspath(path), options.fps, options.drop_frames, options.clips).source
    if videos := list_videos(Path(path), options.frame_pattern):
        return open_joined_videos(sort_frames(videos, options.frame_order), options.fps, options.start)
    return open_source(
        Path(path),
        fps=options.fps,
        start=options.start,
        frame_order=options.frame_order,
        frame_pattern=options.frame_pattern,
        channel=options.channel,
        z_slice=options.z_slice,
    )


@dataclass(frozen=True)
class Recording:
    """A stored input.

    Attributes:
        path: the file or directory that names the results.
        parts: the video files that are joined, or none.
    """

    path: Path
    parts: tuple[Path, ...] = ()

    def open(self, options: SegmentOptions) -> Source:
        if self.parts and not self.path.is_dir():
            return open_joined_videos(self.parts, options.fps, options.start)
        return open_input(self.path, options)

    def compute_fingerprint(self) -> dict[str, Any]:
        """Return the "input" of the run record."""
        if self.parts:
            return {"path": str(self.path.resolve()), "parts": list(map(compute_fingerprint, self.parts))}
        return compute_fingerprint(self.path)


def list_recordings(inputs: Sequence[PathLike], options: SegmentOptions) -> list[Recording]:
    """Expand directories of videos, and drop repeated inputs.

    With `options.join`, each directory of videos is one recording, and so are all files together.
    """
    recordings: list[Recording] = []
    for path in map(Path, inputs):
        videos = list_videos(path, options.frame_pattern)
        recordings += [Recording(path, tuple(videos))] if options.join else map(Recording, videos or [path])
    recordings = list({os.path.abspath(item.path): item for item in recordings}.values())
    files = [item.path for item in recordings if not item.path.is_dir()]
    if options.join and len(files) > 1:
        return [Recording(files[0], tuple(files)), *(item for item in recordings if item.path.is_dir())]
    return recordings


def _get_stem(path: Path) -> str:
    # `Path.stem` of `...mp4` depends on the Python version.
    stem = Path(os.path.abspath(path)).name if path.is_dir() else re.sub(r"(?<=.)\.[^.]+$", "", path.name)
    return stem if stem.strip(".") else "video"


def assign_directory_names(inputs: Sequence[Path]) -> list[str]:
    """Return each input's stem, with the suffix `-2`, `-3`... where stems repeat in any letter case.

    Several directories with one of the `GENERIC_DIRECTORY_NAMES` take the names of their parents.
    """
    stems = [_get_stem(path) for path in inputs]
    counts = Counter(stems)
    for index, (path, stem) in enumerate(zip(inputs, stems)):
        if counts[stem] > 1 and stem.casefold() in GENERIC_DIRECTORY_NAMES and path.is_dir():
            stems[index] = _get_stem(Path(os.path.abspath(path)).parent)
    reserved = {stem.casefold() for stem in stems}
    names: dict[str, str] = {}
    for stem in stems:
        name, number = stem, 1
        while name.casefold() in names or (number > 1 and name.casefold() in reserved):
            number += 1
            name = f"{stem}-{number}"
        names[name.casefold()] = name
    return list(names.values())


def create_live_directory(parent: Path, address: str, started: datetime) -> Path:
    """Create a new directory, `<host or device>-<start time>`, since live results cannot be computed again."""
    host = "stdin" if address == STANDARD_INPUT else redact_address(address).rpartition("/")[2]
    stem = re.sub(r"[^\w.]+", "-", f"{host}-{started:%Y%m%d-%H%M%S}").strip("-.")
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        path = parent / (stem if number == 1 else f"{stem}-{number}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path
