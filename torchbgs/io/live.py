"""Live sources: RTSP and HTTP streams, V4L2 devices and standard input."""

import math
import os
import stat
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from torchbgs.io.conversion import convert_frame, get_orientation
from torchbgs.io.packets import PacketEncoder, TimedPacket, choose_clip_format, convert_packet
from torchbgs.io.source import Frame, Source
from torchbgs.io.timeline import Timeline
from torchbgs.io.track import OPEN_OPTIONS, VideoTrack
from torchbgs.io.urls import STANDARD_INPUT, is_url, redact_address, validate_credentials

URL_SCHEMES = ("rtsp", "rtsps", "http", "https")
# A playlist must not make FFmpeg read local files. RTSP over UDP would lose packets while the decoder is busy.
NETWORK_OPTIONS = {"protocol_whitelist": "http,https,tcp,tls,rtp,udp,crypto", "rtsp_transport": "tcp"}
PROBE_OPTIONS = {"analyzeduration": "1000000"}  # microseconds
TIMEOUT = 10.0  # seconds without data that count as a lost connection
MIN_RETRY_DELAY, MAX_RETRY_DELAY = 0.5, 30.0
QUEUE_DEPTH = 8
MAX_DECODER_LAG = 2.0  # seconds behind the source, beyond which packets are skipped up to the next keyframe


def _open_container(address: str) -> InputContainer:
    options = OPEN_OPTIONS | PROBE_OPTIONS
    if address == STANDARD_INPUT:
        return av.open(f"pipe:{sys.stdin.fileno()}", options=options | {"protocol_whitelist": "pipe"})
    if is_url(address):
        scheme, _, remainder = address.partition(":")
        return av.open(f"{scheme.lower()}:{remainder}", options=options | NETWORK_OPTIONS, timeout=TIMEOUT)
    return av.open(address, format="v4l2", options=options, timeout=TIMEOUT)


class LiveReader:
    """Receives and decodes a live source on a thread, and reconnects with exponential back-off.

    Standard input, and an HTTP resource that declares a duration, end at their last frame.

    Args:
        address: a URL, the path of a V4L2 device, or "-" for standard input.
        fps: the frame rate of a raw stream on standard input.
        drop_frames: discard the oldest frames if the consumer is slower than real time.
        keep_packets: queue the compressed packets, for clips.

    Attributes:
        name: `address` without credentials.
        source: the frames, which can be read once.
        started: the local time of the first frame.
        is_connected: False from a loss of the connection to the next frame.
        dropped_count: the number of frames that were discarded.

    Raises:
        ConnectionError: if the first connection gives no frame.
        ValueError: if the URL's scheme is unsupported, or its password is not percent-encoded.
    """

    def __init__(
        self, address: str, fps: float | None = None, drop_frames: bool = True, keep_packets: bool = False
    ) -> None:
        self.name = redact_address(address)
        if is_url(address) and address.partition(":")[0].lower() not in URL_SCHEMES:
            raise ValueError(f"the URL's scheme must be one of {', '.join(URL_SCHEMES)}, got {self.name}")
        if is_url(address):
            validate_credentials(address)
        self._address, self._requested_fps, self._keep_packets = address, fps, keep_packets
        is_file = address == STANDARD_INPUT and stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
        self._drop_frames, self._is_finite = drop_frames and not is_file, address == STANDARD_INPUT
        self._frames: deque[tuple[int, float, av.VideoFrame]] = deque()
        self._packets: deque[TimedPacket] = deque()
        self._condition, self._stopped = threading.Condition(), threading.Event()
        self._error: Exception | None = None
        self._frame_count, self._time, self._clock_origin, self._fps = 0, -math.inf, 0.0, 0.0
        self.started, self.is_connected, self.dropped_count = datetime.now().astimezone(), False, 0
        self._thread = threading.Thread(target=self._run, name="live reader", daemon=True)
        self._thread.start()
        first = self._wait_for_first_frame()
        self._orientation = get_orientation(first)
        self._size = (
            (first.width, first.height) if self._orientation.transpose else (first.height, first.width)
        )
        self.source = Source(
            self._iterate_frames, None, self._fps, math.prod(self._size), False, is_video=True, live=self
        )

    def _wait_for_first_frame(self) -> av.VideoFrame:
        with ExitStack() as on_failure, self._condition:
            on_failure.callback(self.close)
            self._condition.wait_for(lambda: self._frames or self._stopped.is_set())
            if not self._frames:
                raise self._error or ConnectionError("read 0 frames: the source sent no decodable video")
            on_failure.pop_all()
            return self._frames[0][2]

    def take_packets(self, end: float) -> Iterator[TimedPacket]:
        """Remove and yield the queued packets up to the first video packet after `end` seconds."""
        while self._packets and not (self._packets[0].is_video and self._packets[0].time > end):
            yield self._packets.popleft()

    def close(self) -> None:
        """Stop receiving. A blocked read ends in the background, at its timeout."""
        self._stop()
        self._thread.join(1)

    def _stop(self) -> None:
        with self._condition:
            self._stopped.set()
            self._condition.notify_all()

    def _iterate_frames(self) -> Generator[Frame, None, None]:
        reformatter, resizer = VideoReformatter(), VideoReformatter()
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._frames or self._stopped.is_set())
                if not self._frames:
                    break
                index, seconds, frame = self._frames.popleft()
                self._condition.notify_all()
            # A camera may come back at another resolution.
            load = partial(convert_frame, frame, reformatter, self._orientation, self._size)
            load_resized = partial(convert_frame, frame, resizer, self._orientation)
            yield Frame(index, round(seconds, 6), load, size=self._size, load_resized=load_resized)
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            self._receive_until_stopped()
        except Exception as error:
            self._error = error
        finally:
            self._stop()

    def _receive_until_stopped(self) -> None:
        delay = MIN_RETRY_DELAY
        while not self._stopped.is_set():
            previous_count, cause = self._frame_count, None
            try:
                with _open_container(self._address) as container:
                    self._receive(VideoTrack(container))
            except av.FFmpegError as error:
                cause = error.strerror  # the exception itself holds the URL
                cause = f"no data for {TIMEOUT:g} s" if isinstance(error, av.ExitError) else cause
            except ValueError as error:
                cause = str(error)
            self.is_connected = False
            if self._is_finite or self._frame_count == 0 or self._stopped.is_set():
                if cause:
                    raise ConnectionError(f"read {self._frame_count} frames: {cause}")
                return
            delay = MIN_RETRY_DELAY if self._frame_count > previous_count else min(2 * delay, MAX_RETRY_DELAY)
            message = f"{self.name}: {cause or 'the stream ended'}; reconnecting in {delay:g} s"
            warnings.warn(f"{message} ({datetime.now():%Y-%m-%d %H:%M:%S})", stacklevel=1)
            self._stopped.wait(delay)

    def _get_elapsed(self) -> float:
        return time.monotonic() - self._clock_origin

    def _get_resume_time(self) -> float:
        """Return the time for the first frame of a new connection."""
        return max(self._time + 1 / self._fps, self._get_elapsed()) if self._frame_count else 0.0

    def _receive(self, track: VideoTrack) -> None:
        """Decode one connection, until it ends or the reader is closed."""
        if self._frame_count == 0:
            self._fps = track.get_fps(self._requested_fps)
            if self._address.lower().startswith("http") and track.container.duration:
                self._is_finite, self._drop_frames = True, False
        # FFmpeg numbers the frames of an MJPEG stream at 25 fps, whatever their rate.
        has_timestamps = track.has_timestamps and track.format_name != "mpjpeg"
        choice = choose_clip_format(track) if self._keep_packets and has_timestamps else None
        indices = {stream: index for index, stream in enumerate(choice[1] if choice else [])}
        track.stream.cctx.thread_type = "AUTO"
        encoder, timeline = None, Timeline(float(track.stream.time_base), 1 / self._fps)
        for packet, is_late in self._demux(track):
            is_video = packet.stream is track.stream
            if is_video:
                timeline.update(
                    packet, self._get_resume_time(), None if self._is_finite else self._get_elapsed()
                )
            if choice and timeline.offset is not None and packet.stream in indices:
                timed_packet = convert_packet(packet, choice[0], indices[packet.stream])
                self._packets.extend([timed_packet.shift(timeline.offset)] if timed_packet else [])
            if is_video and is_late:
                self._frame_count += 1
                self.dropped_count += 1
            elif is_video:
                with suppress(
                    av.InvalidDataError
                ):  # a lost packet damages the frames up to the next keyframe
                    for frame in track.stream.decode(packet):
                        if has_timestamps and frame.pts is not None and timeline.offset is not None:
                            seconds = max(timeline.convert(frame.pts, self._time), self._time, 0)
                        elif self._is_finite:
                            seconds = self._frame_count / self._fps
                        else:
                            seconds = self._get_elapsed() if self._frame_count else 0
                        if self._keep_packets and not choice:
                            encoder = encoder or PacketEncoder(frame.width, frame.height, self._fps)
                            self._packets.extend(encoder.encode(frame, seconds))
                        self._enqueue(frame, seconds)

    def _demux(self, track: VideoTrack) -> Iterator[tuple[av.Packet, bool]]:
        """Yield each packet from the first keyframe, and whether the decoder lags too far to decode it."""
        has_keyframe, is_late, min_delay, requested = False, False, math.inf, time.monotonic()
        for packet in track.container.demux():
            if self._stopped.is_set():
                return
            if packet.stream is track.stream and packet.size > 0:
                has_keyframe = has_keyframe or packet.is_keyframe
                if packet.dts is not None and self._drop_frames and not self._is_finite:
                    now = time.monotonic()
                    delay = now - float(packet.dts * packet.time_base)
                    # A read that blocked leaves no backlog, whatever the drift of the camera's clock.
                    min_delay = delay if now - requested > 0.01 else min(min_delay, delay)
                    is_late = not packet.is_keyframe and (is_late or delay - min_delay > MAX_DECODER_LAG)
            if has_keyframe:
                yield packet, is_late and packet.size > 0
            requested = time.monotonic()

    def _enqueue(self, frame: av.VideoFrame, seconds: float) -> None:
        with self._condition:
            if self._frame_count == 0:
                self._clock_origin, self.started = time.monotonic(), datetime.now().astimezone()
            # A frame that arrives ahead of real time, as from a piped file, waits until it is due.
            timeout = max(0, seconds - self._get_elapsed()) if self._drop_frames else None
            if not self._condition.wait_for(
                lambda: len(self._frames) < QUEUE_DEPTH or self._stopped.is_set(), timeout
            ):
                self._frames.popleft()
                self.dropped_count += 1
            self._frames.append((self._frame_count, seconds, frame))
            self._frame_count, self._time, self.is_connected = self._frame_count + 1, seconds, True
            self._condition.notify_all()
