"""Consecutive video files of one camera, read as one source."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from torchbgs.io.packets import TimedPacket, read_packets
from torchbgs.io.source import Frame, Source
from torchbgs.io.video import open_video


def _iterate_frames(
    paths: Sequence[Path], fps: float | None, start: float, references_only: bool
) -> Generator[Frame, None, None]:
    next_index, next_time, errors = 0, 0.0, []
    for path in paths:
        first_index, offset = next_index, next_time
        try:
            part = open_video(path, fps, max(0, start - offset))
            iterate_frames = (references_only and part.iterate_reference_frames) or part.iterate_frames
            with closing(iterate_frames()) as frames:
                for frame in frames:
                    index, time = first_index + frame.index, round(offset + frame.time, 6)
                    next_index, next_time = index + 1, time + 1 / part.fps
                    yield replace(frame, index=index, time=time, file=path.name)
        except ValueError as error:
            errors.append(f"{path.name}: {error}")
    if errors:
        raise ValueError("; ".join(errors))


def _iterate_packets(paths: Sequence[Path], fps: float | None) -> Generator[TimedPacket, None, None]:
    next_time = 0.0
    for path in paths:
        offset = next_time
        with suppress(ValueError):  # the pass that feeds the model reports damage
            part = open_video(path, fps)
            with closing(read_packets(part)) as packets:
                for packet in packets:
                    if packet.is_video:
                        next_time = max(next_time, offset + packet.pts + 1 / part.fps)
                    yield packet.shift(offset)


def open_joined_videos(paths: Sequence[Path], fps: float | None = None, start: float = 0) -> Source:
    """Open video files as one source, in which frame indices and times continue from file to file.

    A damaged file does not stop the later ones. It is reported after the last frame.

    Args:
        paths: the files, in order.
        fps: as for `open_video`.
        start: frames before this time, in seconds, may be omitted.

    Raises:
        ValueError: if no file is a video, or the frame sizes differ.
    """
    parts = {}
    for path in paths:
        with suppress(ValueError):
            parts[path] = open_video(path, fps)
    if not parts:
        raise ValueError("read 0 frames: none of the files is a video")
    first_path, first = next(iter(parts.items()))
    if others := [path for path, part in parts.items() if part.pixel_count != first.pixel_count]:
        raise ValueError(f"join=true requires one frame size, but {others[0]} differs from {first_path}")
    counts = [part.frame_count or 0 for part in parts.values()]
    return replace(
        first,
        iterate_frames=partial(_iterate_frames, paths, fps, start, False),
        iterate_reference_frames=partial(_iterate_frames, paths, fps, start, True),
        iterate_packets=partial(_iterate_packets, paths, fps),
        frame_count=sum(counts) if all(counts) else None,
    )
