"""torchvision's samples: finding their frames, and wrapping a mask as their targets."""

from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors

from torchbgs.functional.boxes import mask_to_boxes
from torchbgs.functional.frames import check_tensor


def find_frames_index(leaves: list[Any]) -> int:
    """Return the index of the first video or image, or else of the first plain tensor, as torchvision does."""
    typed = [
        index for index, leaf in enumerate(leaves) if isinstance(leaf, tv_tensors.Video | tv_tensors.Image)
    ]
    plain = [
        index
        for index, leaf in enumerate(leaves)
        if isinstance(leaf, Tensor) and not isinstance(leaf, tv_tensors.TVTensor) and leaf.dim() > 2
    ]
    index = [*typed, *plain, 0][0]
    check_tensor(leaves[index])
    return index


def to_tv_tensors(mask: Tensor, min_area: float = 1) -> tuple[tv_tensors.Mask, tv_tensors.BoundingBoxes]:
    """Wrap a mask and the boxes of its connected components in the types that torchvision transforms.

    Args:
        mask: bool, (H,W) or (1,H,W).
        min_area: the fewest pixels of a component that gets a box.

    Returns:
        The uint8 mask, and the boxes in XYXY format.
    """
    boxes, _ = mask_to_boxes(mask, min_area)
    canvas_size = (mask.shape[-2], mask.shape[-1])
    return tv_tensors.Mask(mask.to(torch.uint8)), tv_tensors.BoundingBoxes(
        boxes, format="XYXY", canvas_size=canvas_size
    )
