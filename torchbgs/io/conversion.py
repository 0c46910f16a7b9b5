"""Conversion of decoded video frames to tensors, in their display orientation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange, VideoReformatter
from torch import Tensor

from torchbgs.io.source import validate_frame_size

# Matrix coefficients of ITU-T H.273 that swscale rejects.
YCGCO = 8
NEAREST_MATRIX = {3: 2, 10: 9, 12: 9, 13: 9}  # reserved to unspecified; variants of BT.2020 to BT.2020
UNSUPPORTED_MATRICES = {11: "SMPTE 2085", 14: "ICtCp", 15: "IPT-C2", 16: "YCgCo-Re", 17: "YCgCo-Ro"}


class Orientation(NamedTuple):
    """One of the eight display orientations: a transposition, followed by flips."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


def get_orientation(frame: av.VideoFrame) -> Orientation:
    """Return the orientation nearest to the display matrix of `frame`. `frame.rotation` omits its flips."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return Orientation()
    (xx, xy), (yx, yy) = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].tolist()
    return Orientation(True, xy < 0, yx < 0) if abs(xy) > abs(xx) else Orientation(False, yy < 0, xx < 0)


def get_plane(frame: av.VideoFrame, index: int) -> np.ndarray:
    """Return plane `index` of `frame` as an (H, W) view of the frame's memory."""
    plane = frame.planes[index]
    dtype = np.dtype("<u2" if frame.format.name.endswith("le") else "u1")
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]  # type: ignore[call-overload]


def is_grey_format(pixel_format: av.VideoFormat) -> bool:
    """Return whether `pixel_format` has no colour components."""
    return pixel_format.name.startswith(("gray", "ya", "mono"))


def _convert_ycgco(frame: av.VideoFrame, reformat: Callable[..., av.VideoFrame], dtype: type) -> np.ndarray:
    frame.colorspace = 2  # unspecified, so that swscale upsamples the chroma and converts nothing
    planar = reformat(format="yuv444p16le")
    frame.colorspace = YCGCO
    y, cg, co = (get_plane(planar, index) / np.float32(256) for index in range(3))
    black, scale = (0, 255) if frame.color_range == ColorRange.JPEG else (16, 219)
    y, cg, co = y - black, cg - 128, co - 128
    rgb = np.stack([y - cg + co, y + cg, y - cg - co]) / scale
    return (rgb.clip(0, 1) * np.iinfo(dtype).max).round().astype(dtype)


def convert_frame(
    frame: av.VideoFrame,
    reformatter: VideoReformatter,
    orientation: Orientation,
    size: Sequence[int] | None = None,
) -> Tensor:
    """Convert a decoded frame to a tensor.

    Args:
        frame: the frame.
        reformatter: caches the conversion context between the frames of a video.
        orientation: from `get_orientation`.
        size: the (H, W) of the result. The default is the frame's own.

    Returns:
        Grey or RGB (C, H, W); uint16 over the full range if the frame has more than 8 bits, else uint8.

    Raises:
        ValueError: if the frame is too large, or its colour matrix is unsupported.
    """
    validate_frame_size(frame.width, frame.height)
    is_grey, is_deep = is_grey_format(frame.format), frame.format.components[0].bits > 8
    is_yuv = not (is_grey or frame.format.is_rgb)
    if is_yuv and (name := UNSUPPORTED_MATRICES.get(frame.colorspace)):
        raise ValueError(f"the colour matrix {name} is not supported: convert the video to BT.709 or BT.2020")
    height, width = size[:: -1 if orientation.transpose else 1] if size else (frame.height, frame.width)
    # POINT upsamples chroma as the fast 8-bit path does, so all sizes and depths give the same colours.
    interpolation = "POINT" if (height, width) == (frame.height, frame.width) else "AREA"
    reformat = partial(reformatter.reformat, frame, width, height, interpolation=interpolation, threads=1)
    if is_yuv and frame.colorspace == YCGCO:
        pixels = _convert_ycgco(frame, reformat, np.uint16 if is_deep else np.uint8)
    else:
        frame.colorspace = NEAREST_MATRIX.get(frame.colorspace, frame.colorspace)
        pixel_format = ("gray" if is_grey else "gbrp") + ("16le" if is_deep else "")
        planar = reformat(format=pixel_format)
        pixels = np.stack([get_plane(planar, index) for index in ((0,) if is_grey else (2, 0, 1))])
    if orientation.transpose:
        pixels = pixels.swapaxes(1, 2)
    pixels = pixels[:, :: -1 if orientation.flip_rows else 1, :: -1 if orientation.flip_columns else 1]
    return torch.from_numpy(pixels.copy() if any(orientation) else pixels)
