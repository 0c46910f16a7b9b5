"""Clips that are cut from a sequence of packets without decoding."""

import math
import warnings
from collections import deque
from contextlib import ExitStack
from pathlib import Path

import av

from torchbgs.io.packets import CONTAINER_FORMATS, ClipFormat, TimedPacket

MAX_BUFFERED_BYTES = 2**28  # reached only by a stream that has almost no keyframes
MAX_AUDIO_SKEW = 10  # seconds by which a file may store audio before or after the video of the same time


class Clip:
    """One file, which begins at the first keyframe that it receives.

    Attributes:
        path: the file, with the suffix of `clip_format`.
        end: the last time to include, in seconds. The owner sets it once it is known.
        is_closed: whether the file is complete.
    """

    def __init__(self, stem: Path, clip_format: ClipFormat) -> None:
        self.path, self.end, self.is_closed = stem.with_suffix(clip_format.suffix), math.inf, False
        self._format = clip_format
        self.path.parent.mkdir(exist_ok=True)
        self._container = av.open(self.path, "w", CONTAINER_FORMATS[clip_format.suffix])
        self._streams = [
            self._container.add_stream_from_template(stream, opaque=True) for stream in clip_format.streams
        ]
        if clip_format.is_hvc1 and clip_format.suffix != ".mkv":  # the muxer's default is `hev1`
            self._streams[0].cctx.codec_tag = "hvc1"
        self._container.start_encoding()
        self._origin: float | None = None
        self._stream_times = [-math.inf] * len(self._streams)
        self._last_dts = [-math.inf] * len(self._streams)

    def write(self, packet: TimedPacket) -> None:
        """Append `packet` if it belongs to the clip, and close the clip after its end."""
        if packet.format.signature != self._format.signature:
            warnings.warn(f"{self.path} ends at {packet.time:g} s, where the encoding changes", stacklevel=1)
            return self.close()
        if self._origin is None and packet.is_video and packet.is_keyframe:
            self._origin = packet.pts
        # In an open GOP, the frames that are displayed before the keyframe need the preceding GOP.
        if self._origin is None or packet.pts < self._origin:
            return None
        video_time = packet.time if packet.is_video else self._stream_times[0]
        if packet.time <= video_time + MAX_AUDIO_SKEW:  # otherwise it precedes a clock reset
            self._stream_times[packet.stream_index] = packet.time
            if packet.time <= self.end:
                self._mux(packet.shift(-self._origin))
        if min(self._stream_times) > self.end or video_time > self.end + MAX_AUDIO_SKEW:
            self.close()
        return None

    def _mux(self, packet: TimedPacket) -> None:
        output, tick, index = av.Packet(packet.data), float(packet.time_base), packet.stream_index
        output.stream, output.time_base = self._streams[index], packet.time_base
        output.pts, output.duration = round(packet.pts / tick), round(packet.duration / tick)
        output.is_keyframe = packet.is_keyframe
        if packet.dts is not None:
            dts = round(packet.dts / tick)
            if dts <= self._last_dts[index] and not packet.is_video:
                return  # the audio of consecutive files overlaps
            output.dts = self._last_dts[index] = int(max(dts, self._last_dts[index] + 1))
            output.pts = max(output.pts, output.dts)
        try:
            self._container.mux(output)
        except av.ArgumentError:
            warnings.warn(f"{self.path} ends early: the source has invalid timestamps", stacklevel=1)
            self.close()

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._container.close()


class ClipRecorder:
    """Buffers recent packets, and passes each packet to the open clips.

    Args:
        history: how many seconds before the latest packet a clip may start.
    """

    def __init__(self, history: float) -> None:
        self._history = history
        self._gops: deque[list[TimedPacket]] = deque()  # each starts with a video keyframe
        self._byte_count = 0
        self._format: ClipFormat | None = None
        self._clips: list[Clip] = []

    def write(self, packet: TimedPacket) -> None:
        """Consume the next packet in decoding order."""
        if self._format and packet.format.signature != self._format.signature:
            self._gops.clear()
            self._byte_count = 0
        self._format = packet.format
        if packet.is_video and packet.is_keyframe:
            self._gops.append([])
        if self._gops:
            self._gops[-1].append(packet)
            self._byte_count += len(packet.data)
        oldest_start = packet.time - self._history if packet.is_video else -math.inf
        while self._byte_count > MAX_BUFFERED_BYTES or (
            len(self._gops) > 1 and self._gops[1][0].pts <= oldest_start
        ):
            self._byte_count -= sum(len(item.data) for item in self._gops.popleft())
        for clip in self._clips:
            clip.write(packet)
        self._clips = [clip for clip in self._clips if not clip.is_closed]

    def open_clip(self, stem: Path, start: float) -> Clip | None:
        """Start a clip at the keyframe that precedes `start` seconds. Returns None before the first packet."""
        if self._format is None:
            return None
        clip, gops = Clip(stem, self._format), list(self._gops)
        first = max((index for index, gop in enumerate(gops) if gop[0].pts <= start + 1e-6), default=0)
        packets = [packet for gop in gops[first:] for packet in gop]
        packets[1:1] = [
            packet for gop in gops[:first] for packet in gop if not packet.is_video
        ]  # early audio
        for packet in packets:
            if not clip.is_closed:
                clip.write(packet)
        if not clip.is_closed:
            self._clips.append(clip)
        return clip

    @property
    def is_recording(self) -> bool:
        return bool(self._clips)

    def close(self) -> None:
        """Complete the open clips. The recorder stays usable."""
        with ExitStack() as stack:
            while self._clips:
                stack.callback(self._clips.pop().close)
