"""Detection of truncated and damaged video. FFmpeg reports most of it as a normal end of file."""

import math
from pathlib import Path

import av
from PIL import Image

from torchbgs.io.track import OPEN_OPTIONS, VideoTrack

# A complete file may end slightly early: its last frame's duration is inexact, and audio is padded.
END_TOLERANCE_FRAMES, AUDIO_TOLERANCE_SECONDS = 1.5, 0.1
MATROSKA_MAX_PACKET_GAP = 1024  # bytes; above the size of any cluster and block header
TS_PACKET_SIZES = (188, 192, 204)


def _has_demuxer_errors(path: Path) -> bool:
    """Demux the file without decoding, and return whether FFmpeg logs an error."""
    level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
    with av.open(path, options=OPEN_OPTIONS) as container, av.logging.Capture() as logs:
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            for _ in container.demux():
                pass
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skip_repeated)
    return bool(logs)


def _is_gif_truncated(path: Path) -> bool:
    """Return whether the last frame is incomplete, which Pillow reports and FFmpeg does not."""
    try:
        with Image.open(path) as image:
            image.seek(image.n_frames - 1)  # type: ignore[attr-defined]
            image.load()
    except Exception:  # Pillow's parsers raise many exception types
        return True
    return False


class IntegrityChecker:
    """Compares the packets of a track with what its header declares.

    Args:
        track: the track being read.
        expected_frame_count: the number of frames according to the header, or None.

    Attributes:
        packet_count: the number of non-empty packets of the track so far.
    """

    def __init__(self, track: VideoTrack, expected_frame_count: int | None) -> None:
        self._track, self._expected_frame_count = track, expected_frame_count
        has_full_index = track.format_name in ("avi", "mov")  # other indexes list only keyframes
        self._indexed_packet_count = (
            sum(entry.size > 0 for entry in track.stream.index_entries) if has_full_index else 0
        )
        self.packet_count = self._end_offset = 0
        self._end_time = self._previous_dts = -math.inf
        self._damage_index: int | None = None
        self._gap_index: int | None = None

    def record_damage(self, frame_index: int) -> None:
        """Record a decoding or demuxing error near `frame_index`."""
        if self._damage_index is None:
            self._damage_index = frame_index

    def record_packet(self, packet: av.Packet, frame_index: int) -> None:
        """Record a packet of any track, demuxed after `frame_index` frames."""
        is_video = packet.stream is self._track.stream
        self.packet_count += is_video and packet.size > 0
        timestamp = packet.dts if packet.pts is None else packet.pts
        if timestamp is not None and (is_video or not self._track.has_own_end_time):
            end_time = float((timestamp + (packet.duration or 0)) * packet.time_base)
            self._end_time = max(self._end_time, end_time)
        if packet.pos is not None:
            # The Matroska demuxer skips data that it cannot parse.
            has_gap = 0 < self._end_offset < packet.pos - MATROSKA_MAX_PACKET_GAP
            if self._track.format_name == "matroska" and has_gap:
                self._gap_index = self._gap_index or frame_index
            self._end_offset = max(self._end_offset, packet.pos) + packet.size
        if self._track.format_name == "mpegts" and packet.dts is not None:
            # Where recordings are concatenated, the clock resets and the preceding packet is flagged corrupt.
            if packet.dts < self._previous_dts and frame_index - (self._damage_index or 0) <= 2:
                self._damage_index = None
            self._previous_dts = packet.dts

    def validate(self, frame_count: int) -> None:
        """Check the track after its last packet, given that `frame_count` frames were read.

        Raises:
            ValueError: if the file is truncated or damaged.
        """
        is_short = frame_count < (self._expected_frame_count or 0)
        total = f" of {self._expected_frame_count}" if is_short else ""
        prefix = f"read {frame_count}{total} frames: the file is truncated"
        if is_short and self._gap_index:
            self.record_damage(self._gap_index)
        if self._damage_index is not None:
            raise ValueError(f"{prefix} or damaged near frame {self._damage_index}")
        lacks_packets = frame_count == 0 or self.packet_count < self._indexed_packet_count
        if lacks_packets or self._ends_before_declared_time(frame_count) or self._is_truncated():
            raise ValueError(prefix)

    def _ends_before_declared_time(self, frame_count: int) -> bool:
        track = self._track
        if track.format_name == "mov" and self.packet_count >= track.stream.frames:
            return False  # the sample count is more reliable than the duration
        tolerance = END_TOLERANCE_FRAMES * (self._end_time - track.start_time) / frame_count
        if track.container.streams.audio and not track.has_own_end_time:
            tolerance += AUDIO_TOLERANCE_SECONDS
        return track.end_time > 0 and track.end_time - self._end_time > tolerance

    def _is_truncated(self) -> bool:
        """Return whether a file that declares no duration ends inside a packet."""
        path, size = Path(self._track.container.name), self._track.container.size or 0
        match self._track.format_name:
            case "mpegts":
                return all(size % packet_size for packet_size in TS_PACKET_SIZES)
            case "yuv4mpegpipe":
                return self._end_offset < size - len("FRAME\n")
            case "matroska":
                return (
                    not self._track.end_time and size - self._end_offset >= 64 and _has_demuxer_errors(path)
                )
            case "gif":
                return _is_gif_truncated(path)
        return False
