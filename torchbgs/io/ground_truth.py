"""Ground-truth images as labels: 1 for foreground, 0 for background, -1 for ignored."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbgs.io.images import convert_alpha, convert_image, has_deep_color, open_image
from torchbgs.metrics import IGNORED

ENCODINGS = ("auto", "binary", "cdnet", "lasiesta", "ids", "ids_with_void", "alpha")
CDNET_LEVELS = {0, 50, 85, 170, 255}  # static, shadow, outside the region of interest, unknown, moving
IGNORED_LEVELS = {"cdnet": (85, 170), "lasiesta": (128,), "ids_with_void": (255,)}
VOC_FIRST_COLORS, VOC_VOID_COLOR = [0, 0, 0, 128, 0, 0], (224, 224, 192)
MOTS_VOID_ID = 10_000
MAX_FIRST_ID = 31  # ids count from 1; a higher lowest level beside 255 may be a shadow or an unknown label


class LabelEncoding(NamedTuple):
    """How the masks of a sequence encode their labels.

    Attributes:
        name: one of `ENCODINGS`, except "auto".
        threshold: the lowest level, or opacity, of the foreground.
        ignored: the levels that are not scored.
        divisor: reduces 16-bit levels to 8 bits first, rounding up.
    """

    name: str
    threshold: int
    ignored: tuple[int, ...] = ()
    divisor: int = 1


class _Mask(NamedTuple):
    levels: np.ndarray  # (H, W): the brightest channel, or negative for a void label
    alpha: np.ndarray | None
    has_color: bool
    is_lossy: bool


def _read_mask(path: Path) -> _Mask:
    with open_image(path) as image:
        is_lossy = image.format in ("JPEG", "MPO")
        if image.mode == "I" and image.format == "TIFF":  # 32-bit ids
            return _Mask(np.array(image), None, False, is_lossy)
        alpha = None if has_deep_color(image) else convert_alpha(image)
        has_voc_palette = image.mode == "P" and (image.getpalette() or [])[:6] == VOC_FIRST_COLORS
        is_void = np.array(image) == 255 if has_voc_palette else False
        pixels = convert_image(image).numpy()
    levels, has_color = pixels[0].astype(np.int32), False
    if len(pixels) == 3:
        red, green, blue = pixels
        has_color = not (np.array_equal(red, green) and np.array_equal(red, blue))
        if has_color:
            levels = np.maximum(np.maximum(red, green), blue).astype(np.int32)
            is_void = is_void | (pixels == np.reshape(VOC_VOID_COLOR, (3, 1, 1))).all(0)
    if is_void is not False:
        levels[is_void] = IGNORED
    return _Mask(levels, None if alpha is None else alpha[0].numpy(), has_color, is_lossy)


def _count_values(values: np.ndarray) -> Counter[int]:
    unique, counts = np.unique(values[values > 0], return_counts=True)
    return Counter(dict(zip(unique.tolist(), counts.tolist())))


@dataclass
class _Statistics:
    """Pixel counts by level, over the masks of a sequence. Level 0 is only recorded in `has_zero`."""

    counts: Counter[int] = field(default_factory=Counter)
    flat_counts: Counter[int] = field(default_factory=Counter)  # equal to their right and lower neighbours
    level_sets: set[frozenset[int]] = field(default_factory=set)  # of the single masks
    opacities: set[int] = field(default_factory=set)
    opaque_levels: set[int] = field(default_factory=set)
    has_zero: bool = False
    has_color: bool = False
    is_lossy: bool = False

    def update(self, mask: _Mask) -> None:
        levels, counts = mask.levels, _count_values(mask.levels)
        self.counts.update(counts)
        self.level_sets.add(frozenset(counts))
        if not counts.keys() <= CDNET_LEVELS:
            inner = levels[:-1, :-1]
            self.flat_counts.update(
                _count_values(inner[(inner == levels[1:, :-1]) & (inner == levels[:-1, 1:])])
            )
        if mask.alpha is not None:
            self.opacities.update(np.unique(mask.alpha).tolist())
            self.opaque_levels.update(np.unique(levels[mask.alpha == 255]).tolist())
        self.has_zero |= bool((levels == 0).any())
        self.has_color |= mask.has_color
        self.is_lossy |= mask.is_lossy


def _divide_levels(counts: Counter[int], divisor: int) -> Counter[int]:
    divided: Counter[int] = Counter()
    for level, count in counts.items():
        divided[-(-level // divisor)] += count
    return divided


def _has_mask_in_alpha(statistics: _Statistics) -> bool:
    opaque = statistics.opaque_levels
    has_opaque_labels = len(opaque) > 1 and (
        opaque <= CDNET_LEVELS or (IGNORED in opaque and len(opaque) < 16)
    )
    return len(statistics.opacities) > 1 and not has_opaque_labels


def _infer_name(statistics: _Statistics, divisor: int, is_lasiesta_layout: bool) -> str:
    """Return the name of the encoding, or several joined by " or " if the levels are ambiguous."""
    if _has_mask_in_alpha(statistics):
        return "alpha"
    counts = _divide_levels(statistics.counts, divisor)
    levels, has_white = set(counts), max(counts, default=0) == 255
    if levels <= {255} and (statistics.has_zero or not statistics.has_color):
        return "binary"
    if is_lasiesta_layout and 128 in levels and (has_white or levels == {128}):
        return "lasiesta"
    if levels <= CDNET_LEVELS and not statistics.has_color:
        return "cdnet" if has_white or not statistics.has_zero else "cdnet or ids"
    # Antialiasing and compression leave levels that, unlike ids, form no flat regions.
    others = levels - CDNET_LEVELS
    other_count, flat_counts = (
        sum(counts[level] for level in others),
        _divide_levels(statistics.flat_counts, divisor),
    )
    is_flat = sum(flat_counts[level] for level in others) >= 0.3 * other_count
    is_soft = statistics.is_lossy or (has_white and not is_flat)
    if is_soft and counts[85] + counts[170] >= max(other_count, 1) and not statistics.has_color:
        return "cdnet"
    if statistics.is_lossy or (is_soft and len(others) > 1 and max(others) > MAX_FIRST_ID):
        return "binary"
    if not statistics.has_zero:  # such as a colour map, with a dark background and a bright foreground
        return "binary" if len(levels) == 2 and 2 * min(levels) < max(levels) > 127 else "binary or ids"
    if levels == {128, 255}:
        return "lasiesta or ids"
    if MOTS_VOID_ID in levels and all(1000 <= level < 3000 for level in levels - {MOTS_VOID_ID}):
        return "ids_with_void"
    if statistics.has_color or not has_white:
        return "ids"
    void = max(statistics.counts)
    has_void_with_ids = any(void in level_set and len(level_set) > 1 for level_set in statistics.level_sets)
    is_void = has_void_with_ids and is_flat and min(levels) <= MAX_FIRST_ID
    return "ids_with_void" if is_void else "ids_with_void or ids or binary"


def validate_encoding(name: str) -> None:
    if name not in ENCODINGS:
        raise ValueError(f"ground_truth must be one of {', '.join(ENCODINGS)}, got {name!r}")


def detect_encoding(
    paths: Iterable[Path], name: str = "auto", is_lasiesta_layout: bool = False
) -> LabelEncoding:
    """Decide the label encoding of a sequence from all its masks.

    Args:
        paths: the masks.
        name: one of `ENCODINGS`. Any but "auto" fixes the kind, and only the scale is measured.
        is_lasiesta_layout: whether the directory layout implies that level 128 is "unknown".

    Raises:
        ValueError: if a mask cannot be read, or `name` is "auto" and several encodings fit.
    """
    statistics = _Statistics()
    for path in paths:
        statistics.update(_read_mask(path))
    brightest = max(statistics.counts, default=255)
    divisor = 257 if brightest == 65535 else 1
    if name == "auto":
        name = _infer_name(statistics, divisor, is_lasiesta_layout)
    if name not in ENCODINGS:
        levels = ", ".join(map(str, ([0] * statistics.has_zero + sorted(statistics.counts))[:8]))
        choices = name.replace(" or ", " or ground_truth=")
        raise ValueError(f"the ground truth's levels ({levels}) are ambiguous: pass ground_truth={choices}")
    if name == "alpha":
        if not statistics.opacities:
            raise ValueError("ground_truth=alpha requires masks with an alpha channel")
        return LabelEncoding(name, (min(statistics.opacities) + max(statistics.opacities)) // 2 + 1)
    threshold = {"binary": brightest // divisor // 2 + 1, "ids": 1, "ids_with_void": 1}.get(name, 128)
    ignored = (
        (MOTS_VOID_ID,)
        if name == "ids_with_void" and brightest == MOTS_VOID_ID
        else IGNORED_LEVELS.get(name, ())
    )
    return LabelEncoding(name, threshold, ignored, divisor)


def read_ground_truth(path: str | os.PathLike[str], encoding: LabelEncoding | str = "auto") -> Tensor:
    """Decode a ground-truth image as `torchbgs evaluate` does.

    Args:
        path: the image file.
        encoding: one of `ENCODINGS`, applied to this image alone; or its sequence's `LabelledVideo.encoding`.

    Returns:
        int8 (1, H, W): 1 for foreground, 0 for background and -1 for ignored.

    Raises:
        ValueError: if the file cannot be read, or `encoding` is unknown, or it is "auto" and several fit.
    """
    path = Path(path)
    if isinstance(encoding, str):
        validate_encoding(encoding)
        encoding = detect_encoding([path], encoding, path.parent.name.endswith("-GT"))
    mask = _read_mask(path)
    if encoding.name == "alpha":
        if mask.alpha is None:
            raise ValueError(f"{path} has no alpha channel, unlike the other masks: pass ground_truth=binary")
        return torch.from_numpy((mask.alpha >= encoding.threshold).view(np.int8))[None]
    levels = mask.levels if encoding.divisor == 1 else -(-mask.levels // encoding.divisor)
    labels = (levels >= encoding.threshold).view(np.int8)
    labels[mask.levels < 0] = IGNORED
    for level in encoding.ignored:
        labels[levels == level] = IGNORED
    return torch.from_numpy(labels)[None]


def format_encodings(encodings: Mapping[str, str]) -> str:
    """Summarize the encoding name of each video in one line."""
    counts = Counter(encodings.values()).most_common()
    return "Ground truth: " + ", ".join(
        f"{name} ({count} of {len(encodings)} videos)" for name, count in counts
    )
