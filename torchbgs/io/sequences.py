"""Directories of frames, read as video."""

import warnings
from collections import Counter
from collections.abc import Generator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from torch import Tensor

from torchbgs.io.frame_names import get_series_key
from torchbgs.io.frame_order import get_natural_key, sort_frames
from torchbgs.io.images import list_images, open_image, read_image
from torchbgs.io.source import DEFAULT_FPS, Frame, Source, validate_frame_size
from torchbgs.io.stacks import is_stack

VIDEO_SUFFIXES = {
    *(".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v"),
    *(".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"),
}
UNSUPPORTED_SUFFIXES = {
    ".arw",
    ".cr2",
    ".cr3",
    ".dng",
    ".exr",
    ".heic",
    ".heif",
    ".jxl",
    ".nef",
    ".pam",
    ".pfm",
}


def _select_main_series(directory: Path, paths: list[Path]) -> list[Path]:
    """Return the files whose names differ only in numbers, dates and times. Others are not frames."""
    keys = {path.stem: get_series_key(path.stem) for path in paths}
    sizes = Counter(keys.values())
    series = [key for key, size in sizes.most_common() if size > 1]
    if not series:
        children = sorted(path for path in directory.iterdir() if path.is_dir() and path.name[0] != ".")
        if children:
            raise ValueError(f"no numbered frames here; pass a subdirectory, such as {children[-1]}")
        return paths
    if 2 * sum(sizes[key] for key in series) <= sizes.total():
        return paths  # the names are not numbered
    if len(series) > 1 and sizes[series[0]] < 10 * sizes[series[1]]:
        one, other = (next(path.name for path in paths if keys[path.stem] == key) for key in series[:2])
        raise ValueError(
            f"{one} and {other} begin different series: select one with frame_pattern=, or give each its "
            "own directory"
        )
    if excluded := [path.name for path in paths if keys[path.stem] != series[0]]:
        message = (
            f"{directory}: left out {len(excluded)} not named like the frames: {', '.join(excluded[:3])}"
        )
        warnings.warn(message, stacklevel=2)
    return [path for path in paths if keys[path.stem] == series[0]]


def _is_selected(path: Path, pattern: str | None) -> bool:
    return not path.name.startswith(".") and fnmatchcase(path.name.casefold(), (pattern or "*").casefold())


def list_videos(directory: Path, pattern: str | None = None) -> list[Path]:
    """Return the video files of `directory` that match `pattern`, sorted by name with numbers by value.

    The result is empty if `directory` is not a directory, or if its images are frames and not thumbnails.
    """
    if not directory.is_dir():
        return []
    paths = [path for path in directory.iterdir() if path.suffix.lower() in VIDEO_SUFFIXES]
    videos = [path for path in paths if _is_selected(path, pattern) and not path.is_dir()]
    if not videos or 2 * len(videos) <= sum(_is_selected(path, pattern) for path in list_images(directory)):
        return []
    return sorted(videos, key=lambda path: (get_natural_key(path.stem), path.name))


def list_series(directory: Path, pattern: str | None = None) -> list[Path]:
    """Return the image files of the one series of frames in `directory`, sorted by name.

    Args:
        directory: the directory.
        pattern: a case-insensitive glob pattern that selects the series.

    Raises:
        ValueError: if there is no series or several, or a frame is duplicated or in an unsupported format.
    """
    is_selected = partial(_is_selected, pattern=pattern)
    paths = list(filter(is_selected, list_images(directory)))
    if pattern and not paths:
        raise ValueError(f"frame_pattern={pattern} matches no image")
    paths = paths if pattern else _select_main_series(directory, paths)
    stems = Counter(path.stem for path in paths)
    for path in filter(is_selected, directory.iterdir()):
        is_unsupported = path.suffix.lower() in UNSUPPORTED_SUFFIXES and path.stem not in stems
        if is_unsupported and (not paths or get_series_key(path.stem) == get_series_key(paths[0].stem)):
            raise ValueError(
                f"the format of {path.name} is not supported: convert it to PNG, or exclude it with frame_pattern="
            )
    if not paths:
        raise ValueError("the directory holds no images or videos")
    if duplicates := [stem for stem, count in stems.items() if count > 1]:
        raise ValueError(f"frame {duplicates[0]} exists in two formats: select one with frame_pattern=")
    return paths


def open_directory(
    directory: Path, fps: float | None = None, order: str = "auto", pattern: str | None = None
) -> Source:
    """Open a directory with one image file per frame.

    Args:
        directory: the directory.
        fps: the frame rate. The default is 25.
        order: as for `sort_frames`.
        pattern: as for `list_series`.

    Raises:
        ValueError: if the files are not one series of frames in an unambiguous order.
    """
    paths, rate = list_series(directory, pattern), fps or DEFAULT_FPS
    paths = sort_frames(paths, order)

    def load_frame(index: int) -> Tensor:
        try:
            return read_image(paths[index])
        except ValueError as error:
            raise ValueError(f"read {index} of {len(paths)} frames: {error}") from error

    def iterate_frames() -> Generator[Frame, None, None]:
        for index, path in enumerate(paths):
            yield Frame(index, round(index / rate, 6), partial(load_frame, index), path.name)

    if is_stack(paths[0]):
        raise ValueError(f"{paths[0].name} is a stack or an animation; pass such files by their names")
    with open_image(paths[0]) as image:
        return Source(iterate_frames, len(paths), rate, validate_frame_size(*image.size))
