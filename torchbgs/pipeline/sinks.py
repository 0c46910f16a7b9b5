"""The outputs of a run, written frame by frame."""

from contextlib import ExitStack, closing

import numpy as np

from torchbgs.io.masks import write_mask
from torchbgs.io.overlay import Label, OverlayWriter
from torchbgs.io.source import Source
from torchbgs.io.timecodes import format_time
from torchbgs.pipeline.analysis import AnalysisWriter
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.regions import list_outlined_regions
from torchbgs.pipeline.results import FrameResult
from torchbgs.pipeline.segment_directory import SegmentDirectory
from torchbgs.pipeline.thumbnails import ThumbnailWriter


class ResultWriter:
    """Writes the outputs that `options` enable. `close` completes them, after an error or an interrupt too.

    Args:
        directory: the destination.
        source: the input.
        first: the first result, for its geometry. It is not written.
        options: the settings, after `resolve_scan`.
    """

    def __init__(
        self, directory: SegmentDirectory, source: Source, first: FrameResult, options: SegmentOptions
    ) -> None:
        self._directory, self._options = directory, options
        self._analysis = self._overlay = None
        regions = list_outlined_regions(options.regions, options.exclude)
        self._region_labels = [Label(name, x, y, False) for name, ((x, y), *_) in regions]
        if options.masks:
            (directory.path / "masks").mkdir(exist_ok=True)
        with ExitStack() as stack:
            if options.detections or options.tracks or options.events:
                path = directory.path
                thumbnails = ThumbnailWriter(path / "thumbnails", first.pixels) if options.events else None
                analysis = AnalysisWriter(path, path.name, source, first.size, options, thumbnails)
                self._analysis = stack.enter_context(closing(analysis))
            if options.overlay:
                height, width = first.size
                outlines = [region.rasterize(first.size, 2 + height // 720) for region in regions]
                overlay = OverlayWriter(
                    directory.path / "overlay.mp4",
                    width,
                    height,
                    source.fps / options.stride,
                    first.sample_aspect_ratio,
                    outline=np.any(outlines, axis=0) if outlines else None,
                    is_endless=source.live is not None,
                )
                self._overlay = stack.enter_context(closing(overlay))
            self._resources = stack.pop_all()

    @property
    def event_count(self) -> int | None:
        """The number of events written, or None if they are disabled."""
        return self._analysis.event_count if self._analysis else None

    def write(self, result: FrameResult) -> None:
        """Append the next frame's result to each output."""
        if self._options.masks:
            write_mask(self._directory.get_mask_path(result.index), result.mask)
        if self._analysis:
            self._analysis.write(
                result.detections, lambda: result.model_input if self._options.scan else result.pixels
            )
        if self._overlay:
            labels = [*self._region_labels, Label(format_time(result.time), 0, result.size[0], True)]
            for index, ids in self._analysis.group_ids().items() if self._analysis else ():
                left, top = result.detections.boxes[index, :2].tolist()
                labels.append(Label("+".join(map(str, ids)), left, top, True))
            decoded = None if self._options.value_range else result.decoded
            pixels = (
                decoded if decoded is not None and self._overlay.accepts_decoded(decoded) else result.pixels
            )
            self._overlay.write(result.time, pixels, result.mask, result.boxes, labels)

    def close(self) -> None:
        self._resources.close()
