"""Video files as frames with their times."""

import os
import warnings
from bisect import bisect_left
from collections.abc import Generator, Iterator
from fractions import Fraction
from functools import partial
from heapq import heappop, heappush
from itertools import chain, takewhile
from pathlib import Path

import av
from av.codec.context import Flags
from av.video.reformatter import VideoReformatter
from torch import Tensor

from torchbgs.io.conversion import convert_frame, get_orientation, is_grey_format
from torchbgs.io.integrity import IntegrityChecker
from torchbgs.io.packets import demux_packets
from torchbgs.io.source import Frame, Source
from torchbgs.io.track import VideoTrack, open_track


class _Decoder:
    """Iterates over the decodable frames after `skip_count` packets, then raises if any was lost or damaged.

    Attributes:
        omitted_count: with `references_only`, the number of frames before the latest that were not decoded.
    """

    def __init__(
        self, track: VideoTrack, frame_count: int | None, skip_count: int = 0, references_only: bool = False
    ) -> None:
        self._omits_frames, self.omitted_count = references_only and track.has_one_frame_per_packet, 0
        self._pending_timestamps: list[int] = []  # a heap, of the packets whose frames have not appeared
        if self._omits_frames:
            track.stream.cctx.skip_frame = "NONREF"
        self._track, self._frame_count, self._skip_count = track, frame_count, skip_count
        self._leading_timestamps: list[int | None] = []  # of the packets sent before the first frame
        track.stream.cctx.thread_type = "AUTO"
        track.stream.cctx.flags |= Flags.copy_opaque

    def __iter__(self) -> Iterator[av.VideoFrame]:
        track, skip_count = self._track, self._skip_count
        checker, index = IntegrityChecker(track, self._frame_count), skip_count
        needs_all_tracks = track.format_name == "matroska" or not track.has_own_end_time
        try:
            for packet in (
                track.container.demux() if needs_all_tracks else track.container.demux(track.stream)
            ):
                checker.record_packet(packet, index)
                is_repeat = packet.size == 0 and packet.pts is not None  # a decoder would treat it as a flush
                if packet.stream is not track.stream or is_repeat or checker.packet_count <= skip_count:
                    continue
                if index == 0 and packet.size > 0 and not packet.is_discard:
                    packet.opaque = len(self._leading_timestamps)
                    self._leading_timestamps.append(packet.pts)
                if self._omits_frames and packet.pts is not None and not packet.is_discard:
                    heappush(self._pending_timestamps, packet.pts)
                try:
                    frames = track.stream.decode(packet)
                    is_damaged = packet.is_corrupt or any(
                        frame.is_corrupt or frame.decode_error_flags for frame in frames
                    )
                except av.FFmpegError:  # a recording may begin between keyframes
                    frames, is_damaged = [], index > skip_count or packet.is_keyframe
                if is_damaged:
                    checker.record_damage(index)
                for frame in frames:
                    omitted_count = self._pop_earlier_timestamps(frame)
                    if index > skip_count:  # the caller locates the first frame
                        self.omitted_count += omitted_count
                        index += omitted_count
                    index += 1
                    yield frame
        except (av.InvalidDataError, av.EOFError):
            checker.record_damage(index)
        checker.validate(index + len(self._pending_timestamps))

    def _pop_earlier_timestamps(self, frame: av.VideoFrame) -> int:
        """Remove the pending timestamps up to that of `frame`, and return the number of earlier ones."""
        count = 0
        while self._pending_timestamps and self._pending_timestamps[0] <= (frame.pts or 0):
            count += heappop(self._pending_timestamps) != frame.pts
        return count

    def locate_first_frame(self, frame: av.VideoFrame, fps: float) -> tuple[int, float]:
        """Return the number of undecodable frames before the first decoded `frame`, and its time."""
        position = frame.opaque if isinstance(frame.opaque, int) else 0
        timestamps = [timestamp for timestamp in self._leading_timestamps if timestamp is not None]
        has_pts = self._track.has_timestamps and self._track.format_name != "avi"
        if not has_pts or frame.pts is None or len(timestamps) < len(self._leading_timestamps):
            return position, position / fps
        pts, time_base = frame.pts, float(self._track.stream.time_base)
        # In an open GOP, frames that are displayed before the keyframe follow it in the stream.
        following = takewhile(lambda other: 0 < (pts - other) * time_base < 1, timestamps[position + 1 :])
        earlier = [other for other in chain(timestamps[:position], following) if other < pts]
        return len(earlier), (pts - min(earlier, default=pts)) * time_base


def _count_undecodable_frames(path: Path, fps: float) -> int:
    """Return the number of frames before the first decodable one. They have a duration but no frame number."""
    with open_track(path) as track:
        decoder = _Decoder(track, None)
        return decoder.locate_first_frame(next(iter(decoder)), fps)[0]


def _iterate_frames(
    path: Path, frame_count: int | None, fps: float, start: float, references_only: bool = False
) -> Generator[Frame, None, None]:
    timestamps: list[int] = []
    skip_count, reformatter, resizer = 0, VideoReformatter(), VideoReformatter()
    if start:
        with open_track(path) as track:
            timestamps, skip_count = track.scan_timestamps(start)
    with open_track(path) as track:
        decoder = _Decoder(track, frame_count, skip_count, references_only)
        frames, time_base = iter(decoder), float(track.stream.time_base)
        first = next(frames)
        if skip_count:
            first_index = bisect_left(timestamps, first.pts or 0) - _count_undecodable_frames(path, fps)
            time = ((first.pts or 0) - timestamps[0]) * time_base
        else:
            first_index, (lost_count, time) = 0, decoder.locate_first_frame(first, fps)
            if lost_count and time > start:
                message = f"{path}: the first {lost_count} frames cannot be decoded; frame 0 is at {time:g} s"
                warnings.warn(message, stacklevel=1)
        # AVI stores no presentation times, and those that FFmpeg generates are unordered around B-frames.
        attribute = "dts" if track.format_name == "avi" else "pts"
        ratio = track.stream.sample_aspect_ratio
        aspect_ratio = Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)
        origin = rotation = None
        for index, frame in enumerate(chain([first], frames), first_index):
            timestamp = getattr(frame, attribute) if track.has_timestamps else None
            expected_time = time + 1 / fps if index > first_index else time
            if timestamp is None:
                time = expected_time
            else:
                if origin is None or timestamp * time_base - origin < time:  # a clock reset
                    origin = timestamp * time_base - expected_time
                time = timestamp * time_base - origin
            if frame.rotation != rotation:
                rotation, orientation = frame.rotation, get_orientation(frame)
                displayed_ratio = 1 / aspect_ratio if orientation.transpose else aspect_ratio
            load = partial(convert_frame, frame, reformatter, orientation)
            yield Frame(
                index + decoder.omitted_count,
                round(time, 6),
                load,
                sample_aspect_ratio=displayed_ratio,
                size=(frame.width, frame.height) if orientation.transpose else (frame.height, frame.width),
                load_resized=partial(convert_frame, frame, resizer, orientation),
                decoded=None if any(orientation) else frame,
            )


def open_video(path: Path, fps: float | None = None, start: float = 0) -> Source:
    """Open the first video track of a file.

    Args:
        path: the file.
        fps: the frame rate of a raw stream, which has no timestamps. The default is the codec's, or 25.
        start: frames before this time, in seconds, may be omitted.

    Returns:
        The source. It holds no open file, and decodes `path` on each iteration.

    Raises:
        ValueError: if the file is not a video.
    """
    with open_track(path) as track:
        fps = track.get_fps(fps)
        frame_count = track.estimate_frame_count(fps)
        pixel_format = track.stream.cctx.format
        may_be_sensor_data = pixel_format is not None and (
            pixel_format.components[0].bits > (10 if is_grey_format(pixel_format) else 12)
        )
        iterate_frames = partial(_iterate_frames, path, frame_count, fps, start)
        return Source(
            iterate_frames,
            frame_count,
            fps,
            track.pixel_count,
            may_be_sensor_data,
            is_video=True,
            iterate_reference_frames=partial(iterate_frames, references_only=True),
            iterate_packets=partial(demux_packets, path, fps),
        )


def read_first_frame(path: str | os.PathLike[str]) -> Tensor:
    """Decode the first frame of a video or image file with FFmpeg, as (C, H, W)."""
    with open_track(path) as track:
        frame = next(iter(_Decoder(track, 1)))
        return convert_frame(frame, VideoReformatter(), get_orientation(frame))
