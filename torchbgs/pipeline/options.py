"""The options of the video pipeline, with their types, defaults and ranges."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import torch

from torchbgs.io.frame_order import FRAME_ORDERS
from torchbgs.io.timecodes import parse_time
from torchbgs.io.value_range import validate_value_range
from torchbgs.models.initialization import validate_initialization
from torchbgs.pipeline.batching import validate_batch_size
from torchbgs.pipeline.regions import parse_regions
from torchbgs.utils.validation import validate_integer, validate_number

# These are seconds, and also accept a string of the form HH:MM:SS.
TIME_OPTIONS = ("start", "end", "event_gap", "event_min_duration", "pre_roll", "post_roll", "track_gap")


def validate_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f"device={device} is unavailable: {str(error).splitlines()[0]}") from error


@dataclass(frozen=True, kw_only=True)
class SegmentOptions:
    """The settings of `torchbgs segment`, under the same names and with the same defaults.

    Attributes:
        masks: write `masks/<frame index>.png`.
        overlay: write `overlay.mp4`.
        detections: write `detections.jsonl`.
        events: write `events.jsonl`, `events.csv`, `thumbnails/` and `report.html`.
        clips: write one video file per event to `clips/`.
        tracks: write `tracks.csv`, and ids in the detections and the overlay.
        background: write `background.png`, as learned by the last frame. The path of an image without
            objects also starts the model from that image.
        save_stream: write `stream.safetensors`, for `resume`.
        start: the first time to process, in seconds.
        end: the exclusive last time, in seconds.
        stride: process every n-th frame.
        downscale: divide the model's frame size by this factor. Results keep the source's size.
        scan: analyse about 4 frames per second at about 320x180, unless `stride` or `downscale` says otherwise.
            None scans video of 720p or more if no output needs every pixel and neither of those is set.
        join: process consecutive video files of one camera as one stream.
        drop_frames: let a live source discard the frames for which the model is too slow.
        grey: run the model on luma alone.
        bit_depth: the number of significant bits in 16-bit frames.
        value_range: the values of 16-bit frames that map to black and white. Without it and `bit_depth`, a
            narrow range is estimated.
        fps: the frame rate of input without timestamps. The default is the rate that it declares, or 25.
        frame_order: how the names in a directory are sorted; one of `FRAME_ORDERS`.
        frame_pattern: a glob pattern that selects the frames or videos in a directory.
        channel: the channel index in a TIFF hyperstack.
        z_slice: the slice index in a TIFF hyperstack.
        initialization: "estimate" starts from a background estimated from the first 600 frames, and
            "first_frame" is causal. Unused with `resume` or a `background` image.
        min_area: the minimum area of a box's component, in source pixels. None is the model's `min_area`.
        event_gap: the seconds without motion that end an event.
        event_min_duration: the minimum seconds from an event's first motion to its last.
        event_min_area: the minimum area of an object that counts for events, in source pixels.
        event_max_area: the maximum, in source pixels or, up to 1, as a fraction of the frame.
        pre_roll: the seconds that a clip includes before its event.
        post_roll: the seconds that it includes after.
        track_gap: the seconds for which an undetected object keeps its id.
        track_max_distance: how far an object may be from its predicted position, in lengths of its box.
        threshold: overrides `Stream.threshold`.
        learning_rate: overrides `Stream.learning_rate`.
        device: the device that runs the model.
        batch_size: the inputs of one frame size that share each step. It does not affect the results. None is 1
            on a CPU, and otherwise up to 8.
        compile: passed to `Stream`.
        roi: an image file that is white in the region of interest.
        regions: rectangles, `[NAME=]X,Y,WIDTH,HEIGHT`, and polygons, `[NAME=]X1,Y1,X2,Y2,X3,Y3,...`. Detection
            is restricted to them, and each has its own events.
        exclude: regions of the same form in which nothing is detected.
        resume: a file from `Stream.save`, which replaces the model.
        overwrite: replace earlier results.

    Raises:
        ValueError: if a value is out of range, or `device` is unavailable.
    """

    masks: bool = True
    overlay: bool = True
    detections: bool = True
    events: bool = True
    clips: bool = False
    tracks: bool = True
    background: bool | str = False
    save_stream: bool = False
    start: float = 0.0
    end: float | None = None
    stride: int = 1
    downscale: float = 1.0
    scan: bool | None = None
    join: bool = False
    drop_frames: bool = True
    grey: bool = False
    bit_depth: int | None = None
    value_range: list[int] | None = None
    fps: float | None = None
    frame_order: str = "auto"
    frame_pattern: str | None = None
    channel: int | None = None
    z_slice: int | None = None
    initialization: str = "estimate"
    min_area: float | None = None
    event_gap: float = 1.0
    event_min_duration: float = 0.2
    event_min_area: float = 0.0
    event_max_area: float | None = None
    pre_roll: float = 1.0
    post_roll: float = 1.0
    track_gap: float = 1.0
    track_max_distance: float = 2.0
    threshold: float | None = None
    learning_rate: float | None = None
    device: str = "cpu"
    batch_size: int | None = None
    compile: bool | None = None
    roi: str | Path | None = None
    regions: list[str] | None = None
    exclude: list[str] | None = None
    resume: str | Path | None = None
    overwrite: bool = False

    @property
    def background_path(self) -> str | None:
        return None if isinstance(self.background, bool) else os.fspath(self.background)

    def __post_init__(self) -> None:
        for name in TIME_OPTIONS:
            if isinstance(text := getattr(self, name), str):
                object.__setattr__(self, name, parse_time(text, name))
        validate_initialization(self.initialization)
        self._validate_analysis()
        if self.background_path and self.resume:
            raise ValueError(
                f"background={self.background} and resume are exclusive: a saved stream has its own"
            )
        validate_number(0, start=self.start, min_area=self.min_area or 0)
        validate_number(1, downscale=self.downscale)
        validate_integer(1, stride=self.stride)
        validate_batch_size(self.batch_size)
        validate_integer(0, channel=self.channel or 0, z_slice=self.z_slice or 0)
        if self.frame_order not in FRAME_ORDERS:
            raise ValueError(
                f"frame_order must be one of {', '.join(FRAME_ORDERS)}, got {self.frame_order!r}"
            )
        if self.fps is not None:
            validate_number(1e-4, 1e4, fps=self.fps)
        if self.value_range is not None:
            validate_value_range(self.value_range)
            if self.bit_depth is not None:
                raise ValueError("bit_depth and value_range are exclusive: pass one")
        if self.bit_depth is not None:
            validate_integer(1, 16, bit_depth=self.bit_depth)
        if self.threshold is not None:
            validate_number(-math.inf, threshold=self.threshold)
        if self.learning_rate is not None:
            validate_number(0, learning_rate=self.learning_rate)
        if self.end is not None and not self.start < self.end:
            raise ValueError(f"end must be greater than start={self.start:g}, got {self.end:g}")
        validate_device(self.device)

    def _validate_analysis(self) -> None:
        names = ("event_gap", "event_min_duration", "event_min_area", "pre_roll", "post_roll", "track_gap")
        validate_number(0, **{name: getattr(self, name) for name in names})
        validate_number(0, track_max_distance=self.track_max_distance)
        if self.event_max_area is not None:
            validate_number(1e-9, event_max_area=self.event_max_area)
            if 1 < self.event_max_area < self.event_min_area:
                raise ValueError(
                    f"event_max_area must be at least event_min_area={self.event_min_area:g}, "
                    f"got {self.event_max_area:g}"
                )
        if self.clips and not self.events:
            raise ValueError("clips=true requires events=true, got events=false")
        parse_regions(self.regions)
        parse_regions(self.exclude)
