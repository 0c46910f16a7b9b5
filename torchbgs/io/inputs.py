"""Selection of the reader for an input path."""

from pathlib import Path

from torchbgs.io.images import IMAGE_SUFFIXES
from torchbgs.io.sequences import open_directory
from torchbgs.io.source import Source
from torchbgs.io.stacks import open_stack
from torchbgs.io.video import open_video


def open_source(
    path: Path,
    *,
    fps: float | None = None,
    start: float = 0,
    frame_order: str = "auto",
    frame_pattern: str | None = None,
    channel: int | None = None,
    z_slice: int | None = None,
) -> Source:
    """Open a video file, a directory of frames or an image stack.

    Args:
        path: the input.
        fps: the frame rate of input without timestamps.
        start: frames before this time, in seconds, may be omitted.
        frame_order: how the names in a directory are sorted; one of `FRAME_ORDERS`.
        frame_pattern: a glob pattern that selects the frames in a directory.
        channel: the channel index in a TIFF hyperstack.
        z_slice: the slice index in a TIFF hyperstack.

    Returns:
        The source, whose frames are decoded on each iteration.

    Raises:
        OSError: if `path` cannot be opened.
        ValueError: if it is empty, unsupported or ambiguous.
    """
    if path.is_dir():
        return open_directory(path, fps, frame_order, frame_pattern)
    if path.stat().st_size == 0:
        raise ValueError("read 0 frames: the file is empty")
    if path.suffix.lower() in IMAGE_SUFFIXES - {".gif"}:  # FFmpeg gives all frames of a GIF one pixel format
        return open_stack(path, fps, channel, z_slice)
    return open_video(path, fps, start)
