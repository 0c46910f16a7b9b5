"""Bounding boxes of a mask's connected components."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbgs.functional.components import label_runs


class Runs(NamedTuple):
    """Run `i` covers `mask[rows[i], lefts[i]:rights[i]]`, and belongs to the component of index `components[i]`."""

    components: np.ndarray
    rows: np.ndarray
    lefts: np.ndarray
    rights: np.ndarray


def mask_to_boxes(mask: Tensor, min_area: float = 1) -> tuple[Tensor, Tensor]:
    """Find the 8-connected components of a mask. The computation runs on the CPU.

    Args:
        mask: bool, (H, W) or (1, H, W).
        min_area: components with fewer pixels are omitted.

    Returns:
        int64 boxes (N, 4) and pixel counts (N,) on the device of `mask`, ordered by each component's first pixel.
        The box `x0, y0, x1, y1` covers `mask[y0:y1, x0:x1]`.

    Raises:
        ValueError: if `mask` has another dtype or shape.

    >>> mask_to_boxes(torch.tensor([[1, 0, 0, 1], [0, 1, 0, 0]]).bool(), min_area=2)
    (tensor([[0, 0, 2, 2]]), tensor([2]))
    """
    if mask.dtype != torch.bool or mask.dim() < 2 or mask.shape[:-2] not in ((), (1,)):
        raise ValueError(
            f"mask must be bool with shape (H,W) or (1,H,W), got {mask.dtype} {list(mask.shape)}."
        )
    boxes, areas, _ = find_components(mask.numpy(force=True))
    selected = areas >= min_area
    return torch.from_numpy(boxes[selected]).to(mask.device), torch.from_numpy(areas[selected]).to(
        mask.device
    )


def find_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, Runs]:
    """Return the boxes and areas of `mask_to_boxes` for all components of `mask`, and their horizontal runs."""
    height, row_stride = mask.shape[-2], mask.shape[-1] + 1
    # NumPy, because its `flatnonzero` is several times faster than `torch.nonzero`.
    flat = np.zeros(1 + height * row_stride, dtype=bool)  # a zero between rows terminates their runs
    flat[1:].reshape(height, row_stride)[:, :-1] = mask
    starts, ends = np.flatnonzero(flat[1:] != flat[:-1]).reshape(-1, 2).T.copy()
    labels = label_runs(torch.from_numpy(starts), torch.from_numpy(ends), row_stride, 8).numpy()

    is_first = labels == np.arange(len(labels))
    rows, lefts = np.divmod(starts, row_stride)
    runs = Runs((is_first.cumsum() - 1)[labels], rows, lefts, lefts + (ends - starts))
    left, top, right, bottom = lefts[is_first], rows[is_first], runs.rights[is_first], rows[is_first]
    np.minimum.at(left, runs.components, runs.lefts)
    np.maximum.at(right, runs.components, runs.rights)
    np.maximum.at(bottom, runs.components, rows)
    areas = np.bincount(runs.components, ends - starts).astype(np.int64)
    return np.stack([left, top, right, bottom + 1], axis=1), areas, runs
