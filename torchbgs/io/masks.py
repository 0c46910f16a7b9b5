"""Masks as 8-bit PNG files of 0 and 255.

Pillow's choice of row filters takes as long as a model's step. Masks need no filter, so this module writes
the three PNG chunks itself, with ISA-L's deflate, which is over ten times as fast.
"""

import struct
from pathlib import Path

import numpy as np
from isal import isal_zlib
from torch import Tensor


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return (
        struct.pack(">I", len(data))
        + chunk_type
        + data
        + struct.pack(">I", isal_zlib.crc32(chunk_type + data))
    )


def write_mask(path: Path, mask: Tensor) -> None:
    """Write a mask as a PNG file.

    Args:
        path: the destination.
        mask: bool (H, W) or (1, H, W), on the CPU.

    Raises:
        OSError: if the write fails. No partial file remains.
    """
    height, width = mask.shape[-2:]
    rows = np.zeros((height, 1 + width), dtype=np.uint8)  # each row starts with filter type 0
    np.negative(mask.numpy().view(np.uint8).reshape(height, width), out=rows[:, 1:])  # 1 wraps to 255
    header = _encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    body = _encode_chunk(b"IDAT", isal_zlib.compress(rows.data, 1))
    try:
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + body + _encode_chunk(b"IEND", b""))
    except OSError:
        path.unlink(missing_ok=True)
        raise
