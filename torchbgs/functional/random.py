"""Random numbers as a pure function of a seed, a pixel's position and a counter.

No generator is involved, so eager, scripted and compiled runs draw the same numbers on every device.
"""

import torch
from torch import Tensor

from torchbgs.functional.barrier import stored
from torchbgs.functional.padding import extend


def hash_int32(bits: Tensor) -> Tensor:
    """Hash each element with two rounds of xor-shift and multiply.

    Args:
        bits: int32, of any shape.

    Returns:
        A bijective hash, int32. Its high bits are mixed best.
    """
    bits = (bits ^ ((bits >> 16) & 0xFFFF)) * 0x21F0AAAD
    return (bits ^ ((bits >> 15) & 0x1FFFF)) * 0x735A2D97


def pixel_keys(frame: Tensor, seed: int) -> Tensor:
    """Create the keys that `uniform` takes.

    Args:
        frame: (B,C,H,W). Only its shape and device are used.
        seed: from 0 to 2**31 - 1.

    Returns:
        One int32 key for each pixel, (B,1,H,W), equal across the batch.
    """
    batch, _, height, width = frame.shape
    positions = torch.arange(height * width, dtype=torch.int32, device=frame.device)
    return hash_int32(hash_int32(positions) ^ seed).view(height, width).repeat(batch, 1, 1, 1)


def uniform(keys: Tensor, time: Tensor, draw: int) -> Tensor:
    """Draw one uniform number for each key.

    Args:
        keys: from `pixel_keys`.
        time: an integer counter that broadcasts against `keys`, such as `state["age"]`.
        draw: from 0 to 15. Different values give independent numbers at one `time`.

    Returns:
        float32 in the open interval (0, 1), shaped as `keys`.

    >>> keys = pixel_keys(torch.empty(1, 1, 100, 100), seed=0)
    >>> round(uniform(keys, torch.tensor(7), draw=0).mean().item(), 1)
    0.5
    """
    bits = hash_int32(keys ^ (16 * time.int() + draw))
    return (bits >> 9).float() * 2.0**-23 + (0.5 + 2.0**-24)


def sample_separable_uniform(keys: Tensor, time: Tensor, draw: int) -> Tensor:
    """Draw as `uniform` does, but with only one hash for each row and each column.

    Args:
        keys, time, draw: as for `uniform`.

    Returns:
        float32 in [0, 1), shaped as `keys`. The numbers are pairwise independent.
    """
    total = stored(uniform(keys[..., :1], time, draw)) + stored(uniform(keys[..., :1, :], time, draw))
    return total - total.floor()


def gather_neighbor(planes: list[Tensor], keys: Tensor, time: Tensor, draw: int, radius: int) -> list[Tensor]:
    """Read each pixel from a uniformly chosen other pixel of its window. The border is replicated.

    Args:
        planes: (B,1,H,W), of one dtype. All are read at the same offsets.
        keys, time, draw: as for `uniform`.
        radius: the largest offset in rows and columns.

    Returns:
        One gathered plane for each of `planes`.
    """
    row_offsets, column_offsets = _sample_neighbor_offsets(keys, time, draw, radius)
    return _shift_rows(planes, row_offsets, column_offsets, radius)


def gather_self_or_neighbor(plane: Tensor, keys: Tensor, time: Tensor, fill_value: int) -> Tensor:
    """Read each pixel from itself or, with probability 1/2, from one of its eight neighbors.

    Args:
        plane: (B,1,H,W).
        keys, time: as for `uniform`. Draws 2 and 3 are used.
        fill_value: the value beyond the left and right borders.

    Returns:
        The gathered plane.
    """
    row_offsets, column_offsets = _sample_neighbor_offsets(keys, time, 2, 1)
    is_shifted = uniform(keys[..., :1], time, 3) > 0.5
    border = torch.full_like(plane[..., :1], fill_value)
    padded = torch.cat([border, plane, border], -1)
    return _gather_rows(padded, 1, row_offsets * is_shifted, column_offsets * is_shifted, 1)[0]


def gather_gaussian_neighbor(planes: list[Tensor], keys: Tensor, time: Tensor) -> list[Tensor]:
    """Read each pixel from its 7x7 window, at an offset with a Gaussian distribution of deviation 2.

    Args:
        planes: as for `gather_neighbor`.
        keys, time: as for `uniform`. Draws 14 and 15 are used.

    Returns:
        One gathered plane for each of `planes`.
    """
    offsets: list[Tensor] = []
    for draw in [14, 15]:
        centred = uniform(keys[..., :1], time, draw) - 0.5
        quantile = centred.abs()
        offsets.append(
            centred.sign() * ((quantile > 0.108).float() + (quantile > 0.2987) + (quantile > 0.4298))
        )
    return _shift_rows(planes, offsets[0], offsets[1], 3)


def _sample_neighbor_offsets(keys: Tensor, time: Tensor, draw: int, radius: int) -> tuple[Tensor, Tensor]:
    """Return a row and a column offset (B,1,H,1) for each row: at most `radius`, and not both zero."""
    side = 2 * radius + 1
    index = (uniform(keys[..., :1], time, draw) * (side * side - 1)).floor()
    index = torch.where(index >= side * side // 2, index + 1, index)
    row = ((index + 0.5) / side).floor()
    return row - radius, index - row * side - radius


def _shift_rows(
    planes: list[Tensor], row_offsets: Tensor, column_offsets: Tensor, radius: int
) -> list[Tensor]:
    """Return `planes` read at offsets (B,1,H,1) of at most `radius`, with the border replicated."""
    padded = extend(torch.cat([plane.squeeze(1) for plane in planes], 1), -1, radius, radius)
    return _gather_rows(padded, len(planes), row_offsets, column_offsets, radius)


def _gather_rows(
    padded: Tensor, plane_count: int, row_offsets: Tensor, column_offsets: Tensor, radius: int
) -> list[Tensor]:
    """Implement `_shift_rows` for planes that are concatenated vertically and padded by `radius` columns.

    A row shares its offsets, so that it is read as one block. Each pixel's distribution is unaffected.
    """
    batch, height, row_stride = row_offsets.shape[0], row_offsets.shape[2], padded.shape[-1]
    streams = torch.arange(batch, device=padded.device).view(-1, 1)
    rows = torch.arange(height, device=padded.device) + row_offsets.flatten(1).long()
    rows = stored(rows.clamp(0, height - 1))
    columns = stored(column_offsets.flatten(1).long() + radius)
    shape = [batch, height, 2 * radius + 1, plane_count, row_stride - 2 * radius]
    strides = [plane_count * height * row_stride, row_stride, 1, height * row_stride, 1]
    return list(padded.as_strided(shape, strides)[streams, rows, columns].transpose(1, 2).split(1, 1))
