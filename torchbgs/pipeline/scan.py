"""The scan: a search of high-resolution video for events at about the speed of its decoder."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchbgs.io.source import Source
from torchbgs.pipeline.options import SegmentOptions

MIN_SOURCE_PIXELS = 1280 * 720
MODEL_PIXELS = 320 * 180
MODEL_FPS = 4
MAX_IDLE_DIFFERENCE = 10  # of 255 levels; downscaling averages sensor noise to far less
MAX_IDLE_COUNT = 3  # consecutive frames, after which the model runs to learn and to find faint objects


def resolve_scan(source: Source, options: SegmentOptions) -> SegmentOptions:
    """Return `options` with `scan` as a bool, and with a scan's `stride` and `downscale` where those are 1."""
    needs_pixels = options.masks or options.overlay or options.background
    is_configured = options.stride > 1 or options.downscale > 1 or options.resume or options.save_stream
    is_large_video = source.is_video and source.pixel_count >= MIN_SOURCE_PIXELS
    is_scan = is_large_video and not (needs_pixels or is_configured) if options.scan is None else options.scan
    if not is_scan:
        return replace(options, scan=False)
    stride = max(1, round(source.fps / MODEL_FPS))
    downscale = max(1.0, math.sqrt(source.pixel_count / MODEL_PIXELS))
    return replace(
        options,
        scan=True,
        stride=options.stride if options.stride > 1 else stride,
        downscale=options.downscale if options.downscale > 1 else downscale,
    )


class IdleGate:
    """Calls `segment`, from a frame to its mask, unless the latest mask is empty and the frame is unchanged."""

    def __init__(self, segment: Callable[[Tensor], Tensor]) -> None:
        self._segment = segment
        self._idle: tuple[Tensor, Tensor] | None = None  # the latest segmented frame and its empty mask
        self._skipped_count = 0

    def __call__(self, frame: Tensor) -> Tensor:
        if self._idle and frame.dtype == torch.uint8 and self._skipped_count < MAX_IDLE_COUNT:
            reference, mask = self._idle
            if (
                torch.maximum(frame, reference) - torch.minimum(frame, reference)
            ).max() <= MAX_IDLE_DIFFERENCE:
                self._skipped_count += 1
                return mask
        mask, self._skipped_count = self._segment(frame), 0
        self._idle = (frame, mask) if frame.dtype == torch.uint8 and not mask.any() else None
        return mask
