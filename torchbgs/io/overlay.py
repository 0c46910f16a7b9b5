"""The overlay video: the frames, with the mask in red and boxes, outlines and labels in white."""

import os
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from torch import Tensor

from torchbgs.io.conversion import get_plane
from torchbgs.io.drawing import get_font_size, render_label

TICKS_PER_SECOND = 90_000
AVCOL_SPC_BT709 = 1
AVCOL_SPC_SMPTE170M = 6  # the tag for BT.601; players assume BT.709 for untagged HD video
# The overlay's tag for each tag of a source. swscale converts untagged frames as BT.601.
MATRIX_TAGS = {1: AVCOL_SPC_BT709, 2: AVCOL_SPC_SMPTE170M, 5: AVCOL_SPC_SMPTE170M, 6: AVCOL_SPC_SMPTE170M}
MASK_CR = 215  # the red chroma of masked pixels; luma is unchanged, so the object stays visible


class Label(NamedTuple):
    """Text that starts at column `x`, and lies below row `y` or, if `is_above`, above it."""

    text: str
    x: int
    y: int
    is_above: bool


class OverlayWriter:
    """Writes an H.264 MP4 with the source's timing, which is playable even if it is never closed.

    Args:
        path: the destination.
        width: the frame width. An odd value is padded by one pixel.
        height: the frame height, likewise.
        fps: the nominal frame rate.
        sample_aspect_ratio: the displayed width of a pixel over its height.
        outline: bool (height, width); these pixels are white in every frame.
        is_endless: write no index at the end, since that would accumulate in memory.
    """

    def __init__(
        self,
        path: Path,
        width: int,
        height: int,
        fps: float,
        sample_aspect_ratio: Fraction = Fraction(1),
        outline: np.ndarray | None = None,
        is_endless: bool = False,
    ) -> None:
        self._outline_indices = None if outline is None else np.nonzero(outline)
        flags = "empty_moov+default_base_moof+skip_trailer" if is_endless else "hybrid_fragmented"
        options = {"movflags": flags, "frag_duration": "1000000", "flush_packets": "1"}
        self._container = av.open(path, "w", options=options)
        rate = Fraction(fps).limit_denominator(10_000)
        self._stream = self._container.add_stream("libx264", rate, {"preset": "ultrafast"})
        codec = self._stream.cctx
        codec.width, codec.height = width + width % 2, height + height % 2  # 4:2:0 requires even sides
        # Threads slow down small frames, and each allocates its own buffers.
        codec.thread_count = min(8, os.cpu_count() or 1, 1 + width * height // 2**19)
        codec.time_base = Fraction(1, TICKS_PER_SECOND)
        codec.colorspace, codec.color_range = AVCOL_SPC_SMPTE170M, ColorRange.MPEG
        codec.sample_aspect_ratio = sample_aspect_ratio
        self._reformatter = VideoReformatter()
        self._start_time: float | None = None
        self._pts = -1

    def accepts_decoded(self, decoded: av.VideoFrame) -> bool:
        """Return whether `write` can copy the planes of `decoded`, which saves two colour conversions."""
        codec, tag = self._stream.cctx, MATRIX_TAGS.get(decoded.colorspace)
        return (
            (decoded.format.name, decoded.width, decoded.height) == ("yuv420p", codec.width, codec.height)
            and decoded.color_range != ColorRange.JPEG
            and tag is not None
            and (self._start_time is None or tag == codec.colorspace)
        )

    def _copy_decoded(self, decoded: av.VideoFrame) -> av.VideoFrame:
        if self._start_time is None:
            self._stream.cctx.colorspace = MATRIX_TAGS[decoded.colorspace]
        frame = av.VideoFrame(decoded.width, decoded.height, "yuv420p")
        frame.colorspace, frame.color_range = self._stream.cctx.colorspace, ColorRange.MPEG
        for index in range(3):
            get_plane(frame, index)[:] = get_plane(decoded, index)
        return frame

    def _convert_pixels(self, pixels: Tensor) -> av.VideoFrame:
        height, width = pixels.shape[-2:]
        image = pixels.numpy() >> 8 if pixels.dtype == torch.uint16 else pixels.numpy()
        if height % 2 or width % 2:
            image = np.pad(image, ((0, 0), (0, height % 2), (0, width % 2)), mode="edge")
        planar = av.VideoFrame(image.shape[2], image.shape[1], "gbrp")
        for index, channel in enumerate((1, 2, 0)):
            get_plane(planar, index)[:] = image[channel % len(image)]
        is_bt709 = self._stream.cctx.colorspace == AVCOL_SPC_BT709
        return self._reformatter.reformat(
            planar,
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709 if is_bt709 else Colorspace.ITU601,
            dst_color_range="MPEG",
            interpolation="POINT",
            threads=1,
        )

    def write(
        self,
        time: float,
        pixels: Tensor | av.VideoFrame,
        mask: Tensor,
        boxes: Tensor,
        labels: Iterable[Label] = (),
    ) -> None:
        """Append a frame at `time` seconds, with its mask (1, H, W), boxes (N, 4) and labels.

        `pixels` is a tensor (C, H, W), or a frame for which `accepts_decoded` is True.
        """
        height, width = mask.shape[-2:]
        frame = self._convert_pixels(pixels) if isinstance(pixels, Tensor) else self._copy_decoded(pixels)
        np.copyto(get_plane(frame, 2), MASK_CR, where=mask.numpy()[0, ::2, ::2])
        luma = get_plane(frame, 0)
        for left, top, right, bottom in boxes.tolist():
            luma[top, left:right] = luma[bottom - 1, left:right] = 235
            luma[top:bottom, left] = luma[top:bottom, right - 1] = 235
        if self._outline_indices is not None:
            luma[self._outline_indices] = 235
        for label in labels:
            glyphs = render_label(label.text, get_font_size(height, width))[:height, :width]
            top = min(max(label.y - label.is_above * len(glyphs), 0), height - len(glyphs))
            left = min(max(label.x, 0), width - glyphs.shape[1])
            luma[top : top + len(glyphs), left : left + glyphs.shape[1]] = glyphs

        if self._start_time is None:
            self._start_time = time
        self._pts = max(self._pts + 1, round((time - self._start_time) * TICKS_PER_SECOND))
        frame.pts, frame.time_base = self._pts, Fraction(1, TICKS_PER_SECOND)
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())
