"""Compressed video and audio on a source's time axis, from which clips are cut."""

import io
import math
import warnings
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.video.reformatter import ColorRange, Colorspace

from torchbgs.io.drawing import to_rgb_image
from torchbgs.io.overlay import AVCOL_SPC_SMPTE170M
from torchbgs.io.source import Source
from torchbgs.io.track import VideoTrack, open_track

CONTAINER_FORMATS = {".mp4": "mp4", ".mkv": "matroska", ".avi": "avi", ".mov": "mov"}
BROWSER_CODECS = {"h264", "hevc", "av1", "vp9", "aac", "mp3", "opus", "flac"}
TIME_BASE = Fraction(1, 90_000)


class ClipFormat:
    """A copy of the codec parameters of a video stream and its audio, which outlives their container.

    Attributes:
        suffix: the file suffix; a key of `CONTAINER_FORMATS`.
        streams: the templates for a clip's streams, video first.
        is_hvc1: whether the video is HEVC with the tag `hvc1`, the only one that Safari and QuickTime play.
        signature: equal for formats whose packets can share a file.

    Raises:
        ValueError, av.FFmpegError: if the container of `suffix` cannot hold `streams`.
    """

    def __init__(self, streams: Sequence[Any], suffix: str) -> None:
        with av.open(io.BytesIO(), "w", CONTAINER_FORMATS[suffix]) as trial:
            for stream in streams:
                trial.add_stream_from_template(stream, opaque=True)
            trial.start_encoding()
        self._container = av.open(io.BytesIO(), "w", CONTAINER_FORMATS[suffix])
        self.streams = [self._container.add_stream_from_template(stream, opaque=True) for stream in streams]
        self.suffix = suffix
        self.is_hvc1 = streams[0].cctx.name == "hevc" and streams[0].cctx.codec_tag == "hvc1"
        self.signature = [(item.cctx.name, item.cctx.extradata, item.time_base) for item in streams]


class TimedPacket(NamedTuple):
    """A packet whose timestamps are seconds since the start of its source."""

    format: ClipFormat
    stream_index: int  # into `format.streams`
    data: bytes
    pts: float
    dts: float | None
    duration: float
    time_base: Fraction
    is_keyframe: bool

    @property
    def time(self) -> float:
        """The position in decoding order."""
        return self.pts if self.dts is None else self.dts

    @property
    def is_video(self) -> bool:
        return self.stream_index == 0

    def shift(self, offset: float) -> "TimedPacket":
        """Return the packet `offset` seconds later."""
        return self._replace(pts=self.pts + offset, dts=None if self.dts is None else self.dts + offset)


def convert_packet(packet: av.Packet, clip_format: ClipFormat, stream_index: int) -> TimedPacket | None:
    """Copy `packet` with its own timestamps. Returns None if it is empty or has none."""
    pts = packet.dts if packet.pts is None else packet.pts
    if pts is None or packet.size == 0:
        return None
    time_base = Fraction(packet.time_base.numerator, packet.time_base.denominator)
    tick = float(time_base)
    dts, duration = None if packet.dts is None else packet.dts * tick, (packet.duration or 0) * tick
    return TimedPacket(
        clip_format, stream_index, bytes(packet), pts * tick, dts, duration, time_base, packet.is_keyframe
    )


def choose_clip_format(track: VideoTrack) -> tuple[ClipFormat, list[Any]] | None:
    """Return the format for a stream copy of `track`, and the streams to copy; or None if it needs encoding."""
    if not track.has_timestamps or track.stream.cctx.name in ("gif", "rawvideo"):
        return None
    audio: list[Any] = [stream for stream in track.container.streams.audio if stream.cctx is not None]
    for streams in ([track.stream, *audio], [track.stream]):
        plays_in_browsers = all(stream.cctx.codec.canonical_name in BROWSER_CODECS for stream in streams)
        suffixes = [".mp4", ".mkv"] if plays_in_browsers else [".mkv", ".mov", ".avi"]
        # AVI stores no presentation times, which the other containers require.
        for suffix in [".avi"] if track.format_name == "avi" else suffixes:
            with suppress(ValueError, av.FFmpegError):
                clip_format = ClipFormat(streams, suffix)
                if len(streams) <= len(audio):
                    message = f"clips have no audio: its codec {audio[0].cctx.name} cannot be copied"
                    warnings.warn(message, stacklevel=1)
                return clip_format, streams
    return None


class PacketEncoder:
    """Encodes frames of `width` by `height` as H.264, with a keyframe every second."""

    def __init__(self, width: int, height: int, fps: float) -> None:
        self._container = av.open(io.BytesIO(), "w", "mp4")
        options = {"preset": "veryfast", "tune": "zerolatency"}  # each frame gives its packet at once
        self._stream = self._container.add_stream("libx264", Fraction(fps).limit_denominator(10_000), options)
        codec = self._stream.cctx
        codec.width, codec.height = width + width % 2, height + height % 2  # 4:2:0 requires even sides
        codec.time_base, codec.gop_size = TIME_BASE, max(1, round(fps))
        codec.colorspace, codec.color_range = AVCOL_SPC_SMPTE170M, ColorRange.MPEG
        self._container.start_encoding()
        self._format, self._duration, self._pts = ClipFormat([self._stream], ".mp4"), 1 / fps, -1

    def encode(self, frame: av.VideoFrame, time: float) -> list[TimedPacket]:
        """Return the packets of `frame`, which is at `time` seconds."""
        codec = self._stream.cctx
        frame = frame.reformat(
            codec.width, codec.height, "yuv420p", dst_colorspace=Colorspace.ITU601, dst_color_range="MPEG"
        )
        self._pts = max(self._pts + 1, round(time / TIME_BASE))
        frame.pts, frame.time_base, frame.pict_type = self._pts, TIME_BASE, av.video.frame.PictureType.NONE
        packets = (convert_packet(packet, self._format, 0) for packet in self._stream.encode(frame))
        return [packet._replace(duration=self._duration) for packet in packets if packet]


def read_packets(source: Source, start: float = 0) -> Generator[TimedPacket, None, None]:
    """Yield the packets of `source`; or, if it has none to copy, its frames from `start` seconds as H.264."""
    has_packets, encoder = False, None
    if source.iterate_packets:
        with closing(source.iterate_packets()) as packets:
            for packet in packets:
                has_packets = True
                yield packet
    if has_packets:
        return
    # The pass that feeds the model reports damage.
    with suppress(ValueError), closing(source.iterate_frames()) as frames:
        for frame in frames:
            if frame.time >= start:
                image = to_rgb_image(frame.load())
                encoder = encoder or PacketEncoder(*image.size, source.fps)
                yield from encoder.encode(av.VideoFrame.from_image(image), frame.time)


def demux_packets(path: Path, fps: float) -> Generator[TimedPacket, None, None]:
    """Yield the video and audio packets of a file, or nothing if they cannot be copied."""
    with open_track(path) as track, suppress(av.InvalidDataError, av.EOFError):
        if not (choice := choose_clip_format(track)):
            return
        clip_format, streams = choice
        indices = {stream: index for index, stream in enumerate(streams)}
        offset, previous_dts = -track.start_time, -math.inf
        for item in track.container.demux(streams):
            if packet := convert_packet(item, clip_format, indices[item.stream]):
                if packet.is_video and packet.dts is not None:
                    if packet.dts < previous_dts:  # a clock reset
                        offset += previous_dts + 1 / fps - packet.dts
                    previous_dts = packet.dts
                yield packet.shift(offset)
