"""The result of the pipeline for one frame."""

from functools import cached_property

import torch
from torch import Tensor

from torchbgs.pipeline.batching import MaskGetter
from torchbgs.pipeline.detections import Detections, measure_components
from torchbgs.pipeline.preprocessing import PreprocessedFrame, resize_image


class FrameResult:
    """A frame with its mask and objects, in the source's coordinates and on the CPU.

    The properties are computed on first access, so that the consumer's thread pays for them, and waits
    for a GPU.

    Attributes:
        index: the frame's index in the source, from 0.
        time: seconds since the start of the source.
        file: the file that holds the frame, in a directory of frames or joined videos; or None.
        size: the source's (H, W).
        model_input: the frame after `grey` and `downscale`.
        sample_aspect_ratio: the displayed width of a pixel over its height.
        decoded: the decoder's frame, if `pixels` is its plain conversion; or None.
    """

    def __init__(
        self, item: PreprocessedFrame, get_model_mask: MaskGetter, roi: Tensor | None, min_area: float
    ) -> None:
        self.index, self.time, self.file = item.frame.index, item.frame.time, item.frame.file
        self.size, self.model_input = item.size, item.model_input
        self.sample_aspect_ratio = item.frame.sample_aspect_ratio
        self.decoded = item.frame.decoded
        self._item, self._get_model_mask, self._roi, self._min_area = item, get_model_mask, roi, min_area

    @property
    def pixels(self) -> Tensor:
        """The frame, (C, H, W) uint8 or uint16."""
        return self._item.pixels

    @cached_property
    def mask(self) -> Tensor:
        """The foreground, bool (1, H, W)."""
        mask = resize_image(self._get_model_mask(), self.size)
        return mask if self._roi is None else mask & self._roi

    @cached_property
    def detections(self) -> Detections:
        """The connected components of `mask` that have at least `min_area` pixels."""
        mask = self._get_model_mask() if self._roi is None else self.mask
        return Detections(
            self.index, self.time, *measure_components(mask, self.size, self._min_area), self.file
        )

    @property
    def boxes(self) -> Tensor:
        """`x0, y0, x1, y1` of each component, int64 (N, 4)."""
        return torch.from_numpy(self.detections.boxes)

    @property
    def areas(self) -> Tensor:
        """The pixel count of each component, int64 (N,)."""
        return torch.from_numpy(self.detections.areas)
