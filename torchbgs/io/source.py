"""The interface shared by video files, directories of frames, image stacks and generated scenes."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from torch import Tensor

from torchbgs.utils.limits import MAX_PIXELS

if TYPE_CHECKING:
    from av import VideoFrame

    from torchbgs.io.live import LiveReader
    from torchbgs.io.packets import TimedPacket

DEFAULT_FPS = 25.0


@dataclass(frozen=True)
class Frame:
    """A frame whose pixels are converted on demand.

    Attributes:
        index: the index in the source, from 0.
        time: seconds since the start of the source.
        load: returns the pixels, (C, H, W) uint8 or uint16. Valid until the next frame is requested.
        file: the file name, in a directory of frames or joined videos.
        sample_aspect_ratio: the displayed width of a pixel over its height.
        size: the (H, W) that `load` returns. Set together with `load_resized`.
        load_resized: returns the pixels at a given (H, W), faster than `load`. Only video has it, and the
            functions of such a frame stay valid.
        decoded: the decoder's frame, if `load` neither rotates nor mirrors it. It must not be modified.
    """

    index: int
    time: float
    load: Callable[[], Tensor]
    file: str | None = None
    sample_aspect_ratio: Fraction = Fraction(1)
    size: tuple[int, int] | None = None
    load_resized: Callable[[Sequence[int]], Tensor] | None = None
    decoded: "VideoFrame | None" = None


@dataclass(frozen=True)
class Source:
    """A sequence of frames that can be read any number of times, unless it is live.

    Attributes:
        iterate_frames: starts a new pass. It raises `ValueError` after the last frame of a damaged file.
        frame_count: the number of frames according to the header, or None.
        fps: the nominal frame rate.
        pixel_count: the number of pixels per frame.
        may_be_sensor_data: False if the format defines black and white, as that of 10-bit video does.
        is_video: whether FFmpeg decodes the frames.
        iterate_reference_frames: like `iterate_frames`, but need not decode the frames on which no other depends.
        iterate_packets: yields the compressed video and audio, if they can be copied.
        live: the reader of a live source.
    """

    iterate_frames: Callable[[], Generator[Frame, None, None]]
    frame_count: int | None
    fps: float
    pixel_count: int
    may_be_sensor_data: bool = True
    is_video: bool = False
    iterate_reference_frames: Callable[[], Generator[Frame, None, None]] | None = None
    iterate_packets: Callable[[], Generator["TimedPacket", None, None]] | None = None
    live: "LiveReader | None" = None

    def close(self) -> None:
        """Disconnect a live source. Other sources hold no resource between passes."""
        if self.live:
            self.live.close()


def format_shape(shape: Sequence[int]) -> str:
    """Format a (C, H, W) shape for a message, such as "640x480 colour"."""
    return f"{shape[2]}x{shape[1]} {'grey' if shape[0] == 1 else 'colour'}"


def match_first_frame(frame: Tensor, first: Tensor, location: object, allow_color: bool = False) -> Tensor:
    """Expand a grey frame of a colour video to three channels. Encoders store achromatic frames as grey.

    Args:
        frame: a frame (C, H, W).
        first: the first frame of its video.
        location: identifies `frame` in the error message.
        allow_color: accept a colour frame in a grey video.

    Raises:
        ValueError: if the sizes differ, or `frame` has more channels than is allowed.
    """
    if frame.shape[1:] != first.shape[1:] or (len(frame) > len(first) and not allow_color):
        raise ValueError(
            f"the size changes from {format_shape(first.shape)} to {format_shape(frame.shape)} at {location}"
        )
    return frame.expand(max(len(frame), len(first)), -1, -1)


def validate_frame_size(width: int, height: int) -> int:
    """Check a header's frame size before anything is decoded, and return its pixel count.

    Raises:
        ValueError: if the count exceeds `MAX_PIXELS`.
    """
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels per frame")
    return width * height
