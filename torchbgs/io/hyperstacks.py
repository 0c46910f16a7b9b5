"""TIFF files whose metadata declares their axes, as those of ImageJ and OME do."""

import math
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from torchbgs.io.images import convert_image, has_deep_color, open_image
from torchbgs.io.source import DEFAULT_FPS, Frame, Source

SECONDS_PER_UNIT = {
    "sec": 1,
    "s": 1,
    "ms": 1e-3,
    "msec": 1e-3,
    "min": 60,
    "hour": 3600,
    "hr": 3600,
    "h": 3600,
}


class _Layout(NamedTuple):
    axes: str  # tifffile's codes of the axes that span planes, such as "TZC"
    shape: tuple[int, ...]
    plane_shape: tuple[int, ...]  # (H, W) or (H, W, 3)
    dtype: np.dtype
    page_indices: list[int] | None  # None if one IFD describes all planes, which are then contiguous
    data_offset: int
    frame_interval: float | None


def _get_imagej_axes(metadata: dict[str, Any]) -> tuple[str, tuple[int, ...]]:
    sizes = {axis: metadata.get(key, 1) for axis, key in zip("TZC", ("frames", "slices", "channels"))}
    if math.prod(sizes.values()) == 1:
        sizes["T"] = metadata.get("images", 1)
    return "".join(sizes), tuple(sizes.values())


def _read_layout(path: Path) -> _Layout | None:
    import tifffile  # other inputs do not need it

    with tifffile.TiffFile(path) as tiff:
        page, interval = tiff.pages.first, None
        page_indices: list[int] | None
        if metadata := tiff.imagej_metadata:  # `tiff.series` discards these axes if the file is truncated
            axes, shape = _get_imagej_axes(metadata)
            is_single_ifd = len(tiff.pages) == 1 and page.is_contiguous
            page_indices = None if is_single_ifd else list(range(math.prod(shape)))
            interval = metadata.get("finterval", 0) * SECONDS_PER_UNIT.get(metadata.get("tunit", "sec"), 0)
        elif tiff.is_ome or tiff.is_shaped:
            series = tiff.series[0]
            axes, shape = series.axes[: -page.ndim], series.shape[: -page.ndim]
            if tiff.is_ome and math.prod(shape) > 1 and (len(tiff.series) > 1 or series.is_multifile):
                raise ValueError("it holds several OME series, or part of one; save one series per file")
            if len(shape) < 2 and not series.is_truncated:
                return None
            page_indices = None if series.is_truncated else [item.index for item in series if item]
        else:
            return None
        if math.prod(shape) == 1:
            return None
        dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
        return _Layout(axes, shape, page.shape, dtype, page_indices, page.dataoffsets[0], interval or None)


def _select_planes(layout: _Layout, channel: int | None, z_slice: int | None) -> np.ndarray:
    """Return the plane indices of each frame's channels, (T, C)."""
    sizes = [(axis, size) for axis, size in zip(layout.axes, layout.shape) if size > 1]
    planes = np.arange(math.prod(layout.shape)).reshape([size for _, size in sizes])
    axes = [axis for axis, _ in sizes]
    if axes == ["Q", "Q"] and channel is not None:  # unnamed axes
        axes[1] = "C"
    for axis, name, index in (("Z", "z_slice", z_slice), ("C", "channel", channel)):
        if index is not None and axis in axes and len(axes) > 1:
            if index >= (size := planes.shape[axes.index(axis)]):
                raise ValueError(f"{name} must be below {size}, got {index}")
            planes = planes.take(index, axes.index(axis))
            axes.remove(axis)
    if len(axes) == 1:
        return planes[:, None]
    if len(axes) == 2 and "C" in axes and len(layout.plane_shape) == 2:
        planes = np.moveaxis(planes, axes.index("C"), 1)
        if planes.shape[1] <= 3:
            return planes[:, [0, 1, -1]]  # two channels become red and cyan
    description = ", ".join(f"{axis}={size}" for axis, size in sizes)
    setting = "z_slice" if "Z" in axes and axes != ["Z", "C"] else "channel"
    raise ValueError(f"the stack has the axes {description}: select one plane per frame with {setting}=")


def _read_plane(path: Path, image: Image.Image, layout: _Layout, index: int) -> Tensor:
    if layout.page_indices is not None:
        image.seek(layout.page_indices[index])
        return convert_image(image)
    if layout.dtype.kind != "u" or layout.dtype.itemsize > 2:
        raise ValueError(f"its pixels are {layout.dtype.name}; save it with 8 or 16 unsigned bits")
    count = math.prod(layout.plane_shape)
    plane = np.fromfile(
        path, layout.dtype, count, offset=layout.data_offset + index * count * layout.dtype.itemsize
    )
    if len(plane) < count:
        raise ValueError("the file is truncated")
    plane = plane.astype(layout.dtype.newbyteorder("=")).reshape(*layout.plane_shape[:2], -1)
    return torch.from_numpy(plane).permute(2, 0, 1)


def open_hyperstack(
    path: Path, fps: float | None = None, channel: int | None = None, z_slice: int | None = None
) -> Source | None:
    """Open a TIFF file by its declared axes.

    Args:
        path: the file.
        fps: the frame rate. The default is ImageJ's frame interval, or else 25.
        channel: the index of the channel to read. By default two or three channels are read as colour.
        z_slice: the index of the slice to read, if there are both frames and slices.

    Returns:
        The source, or None if the file declares no more than a plain sequence of pages.

    Raises:
        ValueError: if `channel` and `z_slice` leave several planes per frame, or are out of range.
    """
    with open_image(path) as image:  # names the file in any error
        layout = _read_layout(path)
        pixel_count = image.width * image.height
        if layout is None:
            return None
        if layout.page_indices is not None and has_deep_color(image):
            raise ValueError("stacks of 16-bit colour are not supported; save one file per frame")
    planes = _select_planes(layout, channel, z_slice)
    rate = fps or (1 / layout.frame_interval if layout.frame_interval else DEFAULT_FPS)

    def iterate_frames() -> Generator[Frame, None, None]:
        index = 0
        try:
            with open_image(path) as image:
                for index, row in enumerate(planes):
                    pixels = torch.cat(list(map(partial(_read_plane, path, image, layout), row.tolist())))
                    yield Frame(index, round(index / rate, 6), pixels.detach)
        except ValueError as error:
            raise ValueError(f"read {index} of {len(planes)} frames: {error}") from error

    return Source(iterate_frames, len(planes), rate, pixel_count)
