"""The time axis of a live source."""

import av

MAX_TIMESTAMP_JUMP = 10.0  # seconds by which a timestamp may advance without counting as a clock reset


class Timeline:
    """Maps the video timestamps of one connection to the results' times, across resets of the camera's clock.

    Attributes:
        offset: the seconds to add to the latest packet's timestamps; None before the first.
    """

    def __init__(self, tick: float, frame_interval: float) -> None:
        self._tick, self._frame_interval = tick, frame_interval
        self.offset: float | None = None
        self._frame_offset = self._previous_dts = 0.0

    def update(self, packet: av.Packet, first_time: float, elapsed: float | None) -> None:
        """Consume a video packet. `elapsed` is the wall clock's time, or None if the source is not bound to it."""
        if (timestamp := packet.pts if packet.dts is None else packet.dts) is None:
            return
        dts = timestamp * self._tick
        if self.offset is None:
            pts = dts if packet.pts is None else packet.pts * self._tick
            self.offset = self._frame_offset = first_time - pts
        elif dts < self._previous_dts - 1 or (
            elapsed is not None and dts > self._previous_dts + MAX_TIMESTAMP_JUMP
        ):
            self.offset = max(self._previous_dts + self.offset + self._frame_interval, elapsed or 0) - dts
        self._previous_dts = dts

    def convert(self, pts: int, previous_time: float) -> float:
        """Return the time of a decoded frame, which may precede the latest reset by the decoder's delay."""
        seconds, offsets = pts * self._tick, (self._frame_offset, self.offset or 0)
        self._frame_offset = min(offsets, key=lambda offset: abs(seconds + offset - previous_time))
        return seconds + self._frame_offset
