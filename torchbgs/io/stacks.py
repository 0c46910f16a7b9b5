"""Multi-page TIFF files and animated PNG, WebP and AVIF images, read as video."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from PIL import Image, ImageSequence

from torchbgs.io.hyperstacks import open_hyperstack
from torchbgs.io.images import convert_image, has_deep_color, is_thumbnail, open_image
from torchbgs.io.source import DEFAULT_FPS, Frame, Source, validate_frame_size

IMAGE_DESCRIPTION = 270  # the TIFF tag in which ImageJ, OME and tifffile declare the axes


def _iterate_pages(image: Image.Image) -> Iterator[Image.Image]:
    """Yield `image` at each page that is a frame."""
    # The first page of an APNG may be a still image for viewers that cannot animate.
    pages = islice(ImageSequence.Iterator(image), int(image.info.get("default_image", False)), None)
    yield from (page for page in pages if not is_thumbnail(page))
    if image.format == "TIFF" and image.tag_v2.next != 0:  # type: ignore[attr-defined]
        raise ValueError("its last page is truncated")


def _has_description(path: Path) -> bool:
    with open_image(path) as image:
        return IMAGE_DESCRIPTION in getattr(image, "tag_v2", {})


def _has_several_frames(path: Path) -> bool:
    with open_image(path) as image:
        if image.format != "TIFF":  # the further images of an MPO, which is a JPEG, are previews
            return image.format != "MPO" and getattr(image, "is_animated", False)
        if not image.is_animated:  # type: ignore[attr-defined]
            return False
    with suppress(ValueError), open_image(path) as image:
        sizes = (page.size for page in _iterate_pages(image))
        return next(sizes) in sizes  # not every thumbnail is flagged
    return True  # it is truncated, which the pass over its pages reports


def is_stack(path: Path) -> bool:
    """Return whether the image file at `path` holds several frames."""
    return _has_several_frames(path) or (_has_description(path) and open_hyperstack(path) is not None)


def open_stack(
    path: Path, fps: float | None = None, channel: int | None = None, z_slice: int | None = None
) -> Source:
    """Open an image file that holds several frames.

    Args:
        path: the file.
        fps: the frame rate, unless the file gives each frame's duration. The default is 25.
        channel: as for `open_hyperstack`.
        z_slice: as for `open_hyperstack`.

    Raises:
        ValueError: if the file holds one image, or its axes are ambiguous.
    """
    with open_image(path) as image:
        pixel_count = validate_frame_size(*image.size)
    if _has_description(path) and (source := open_hyperstack(path, fps, channel, z_slice)):
        return source
    if not _has_several_frames(path):
        raise ValueError("one image is not a video; pass the directory of frames")
    frame_count, default_duration = None, 1 / (fps or DEFAULT_FPS)
    with suppress(ValueError), open_image(path) as image:  # a truncated stack is read as far as possible
        is_tiff = image.format == "TIFF"
        frame_count = sum(1 for _ in _iterate_pages(image)) if is_tiff else image.n_frames  # type: ignore[attr-defined]

    def iterate_frames() -> Generator[Frame, None, None]:
        index, time = 0, 0.0
        try:
            with open_image(path) as image:
                if has_deep_color(image):
                    raise ValueError("stacks of 16-bit colour are not supported; save one file per frame")
                for page in _iterate_pages(image):
                    yield Frame(index, round(time, 6), convert_image(page).detach)
                    index += 1
                    time += page.info.get("duration", 0) / 1000 or default_duration  # set by decoding
        except ValueError as error:
            raise ValueError(f"read {index} of {frame_count or 'more'} frames: {error}") from error

    first_duration = default_duration
    with suppress(ValueError), closing(iterate_frames()) as frames:
        _, second = islice(frames, 2)
        first_duration = second.time
    return Source(iterate_frames, frame_count, 1 / first_duration, pixel_count)
