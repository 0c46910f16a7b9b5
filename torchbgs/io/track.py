"""The video track of a container, and the timing that its header declares."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import av
from av.container import InputContainer
from av.stream import Disposition

from torchbgs.io.source import DEFAULT_FPS, validate_frame_size
from torchbgs.utils.limits import MAX_PIXELS

OPEN_OPTIONS = {
    "max_pixels": str(2 * MAX_PIXELS),  # probing decodes a frame
    "correct_ts_overflow": "0",  # the correction turns an MPEG clock reset into a jump of up to 26.5 hours
}


class VideoTrack:
    """The first video track of an open container.

    Attributes:
        format_name: FFmpeg's first name for the container format, such as "mov" or "matroska".
        pixel_count: the number of pixels per frame.
        has_timestamps: False for a raw stream, for which FFmpeg generates them at 25 fps.
        start_time: the first timestamp, in seconds.
        end_time: the declared end, in seconds; 0 if there is none.
        has_own_end_time: whether `end_time` belongs to this track, as opposed to the longest track.

    Raises:
        ValueError: if the container has no decodable video track, or its frames are too large.
    """

    def __init__(self, container: InputContainer) -> None:
        streams = [
            item for item in container.streams.video if Disposition.attached_pic not in item.disposition
        ]
        self.container, self.format_name = container, container.format.name.split(",")[0]
        if not streams or self.format_name == "tty":  # FFmpeg renders text files as video
            raise ValueError("read 0 frames: the file has no video track")
        self.stream = stream = streams[0]
        if stream.cctx is None:
            raise ValueError("read 0 frames: the file is truncated, or FFmpeg has no decoder for it")
        self.pixel_count = validate_frame_size(stream.cctx.width, stream.cctx.height)
        is_raw = container.format.flags & av.format.Flags.no_timestamps.value
        self.has_timestamps = not (is_raw or self.format_name.endswith("_pipe"))
        self.start_time = float((stream.start_time or 0) * stream.time_base)
        self.end_time, self.has_own_end_time = self._get_declared_end()

    def _get_declared_end(self) -> tuple[float, bool]:
        if self.format_name == "avi":  # FFmpeg rescales a truncated AVI's duration, but not its tick count
            return float(self.stream.frames * self.stream.time_base), True
        if self.format_name == "mov":
            return self.start_time + float((self.stream.duration or 0) * self.stream.time_base), True
        duration = self.container.duration
        if self.format_name == "asf" and not duration:
            # FFmpeg withholds the duration if the file is smaller than declared, unless it cannot seek.
            with (
                open(self.container.name, "rb") as file,
                av.open(SimpleNamespace(read=file.read), "r", options=OPEN_OPTIONS) as unseekable,
            ):
                duration = unseekable.duration
        if self.format_name not in ("matroska", "flv", "asf") or not duration:
            return 0, True
        container_end = duration / av.time_base
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", self.stream.metadata.get("DURATION", "")):
            track_end = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
            if track_end <= container_end + 0.01:  # otherwise the tag was copied from a longer file
                return track_end, True
        return container_end, False

    def get_fps(self, requested: float | None) -> float:
        """Return the container's frame rate, or else `requested`, or else the codec's, or else the default."""
        if not self.has_timestamps:
            return float(requested or self.stream.codec_rate or DEFAULT_FPS)
        # An AVI's average rate is that of its ticks, which may outnumber its frames.
        average_rate = self.format_name != "avi" and self.stream.average_rate
        return float(average_rate or self.stream.guessed_rate or requested or DEFAULT_FPS)

    def estimate_frame_count(self, fps: float) -> int | None:
        """Return the number of frames that the declared duration implies, or None."""
        if not self.has_timestamps:
            return None
        duration = self.end_time - self.start_time
        if not self.end_time or duration <= 0:
            duration = (self.container.duration or 0) / av.time_base
        return round(duration * fps) or None

    @property
    def has_one_frame_per_packet(self) -> bool:
        """Whether the packets' timestamps identify the frames without decoding."""
        codec = self.stream.cctx
        is_supported = codec.field_order <= 1 and codec.codec.canonical_name in ("h264", "hevc", "av1", "vp9")
        return is_supported and self.format_name in ("mov", "matroska")

    def scan_timestamps(self, start: float) -> tuple[list[int], int]:
        """Demux the track up to `start` seconds, without decoding.

        Returns:
            The sorted timestamps of the frames so far, and the number of packets that need not be decoded.
            `([], 0)` if no packet can be skipped.
        """
        if not self.has_one_frame_per_packet:
            return [], 0
        timestamps: list[int] = []
        keyframes: list[tuple[int, int]] = []
        first_timestamp = math.inf
        for index, packet in enumerate(self.container.demux(self.stream)):
            if packet.pts is None or packet.size == 0:
                break
            if packet.is_keyframe:
                start_ticks = start / float(packet.time_base)
                if keyframes and not keyframes[-1][1] < packet.pts <= first_timestamp + start_ticks:
                    break
                keyframes.append((index, packet.pts))
            if not packet.is_discard:
                timestamps.append(packet.pts)
                first_timestamp = min(first_timestamp, packet.pts)
        # One keyframe earlier, because frames in an open GOP reference the preceding GOP.
        return (sorted(timestamps), keyframes[-2][0]) if len(keyframes) > 2 else ([], 0)


@contextmanager
def open_track(path: str | os.PathLike[str]) -> Iterator[VideoTrack]:
    """Open the first video track of the file at `path`.

    Raises:
        PermissionError: if the file is not readable.
        ValueError: if it is not a video.
    """
    try:
        # PyAV does not interpret a `Path` as a protocol or a pattern.
        container = av.open(Path(path), options=OPEN_OPTIONS)
    except PermissionError:
        raise
    except av.FFmpegError as error:
        raise ValueError("read 0 frames: the file is not a video, or is truncated") from error
    with container:
        yield VideoTrack(container)
