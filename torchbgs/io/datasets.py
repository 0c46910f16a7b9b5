"""Discovery of labelled videos in the layouts of CDnet, SBM-RGBD, SBI, CAMO_UOW, LASIESTA and Wallflower."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from torchbgs.io.ground_truth import validate_encoding
from torchbgs.io.images import list_images
from torchbgs.io.labelled_video import WALLFLOWER_TRUTH_PREFIX, LabelledVideo
from torchbgs.io.value_range import validate_value_range

FRAME_DIRECTORY_NAMES = ("input", "inputs", "frames", "images", "img", "imgs", "rgb")
TRUTH_DIRECTORY_NAMES = ("groundtruth", "ground_truth", "ground-truth", "ground truth", "gt")
# These also name results, so they count as ground truth only beside a directory of frames.
GENERIC_TRUTH_DIRECTORY_NAMES = ("masks", "labels", "annotations")
MIN_REPORTED_IMAGE_COUNT = 3


def _find_entry(directory: Path, *names: str) -> Path | None:
    """Return the entry of `directory` with the earliest of `names`, in any letter case."""
    entries = {entry.lower(): directory / entry for entry in os.listdir(directory)}
    return next((entries[name.lower()] for name in names if name.lower() in entries), None)


def _holds_images(path: Path | None) -> bool:
    return path is not None and path.is_dir() and bool(list_images(path))


def _recognize_layout(directory: Path, name: str) -> LabelledVideo | None:
    frames = _find_entry(directory, *FRAME_DIRECTORY_NAMES)
    truths = _find_entry(directory, *TRUTH_DIRECTORY_NAMES)
    if frames:
        truths = truths or _find_entry(directory, *GENERIC_TRUTH_DIRECTORY_NAMES)
    range_path = _find_entry(directory, "temporalROI.txt")
    if range_path or _find_entry(directory, "input") or _holds_images(truths):  # CDnet, SBM-RGBD, SBI
        return LabelledVideo(
            name, frames or directory / "input", truths or directory / "groundtruth", range_path
        )
    if directory.parent.name.lower() == "videos" and (
        camo := _find_entry(directory.parent.parent, "Groundtruth")
    ):
        return LabelledVideo(
            name, directory, _find_entry(camo, f"T{directory.name}") or camo / f"T{directory.name}"
        )
    if (lasiesta := directory.parent / f"{directory.name}-GT").is_dir():
        return LabelledVideo(name, directory, lasiesta)
    if any(entry.lower().startswith(WALLFLOWER_TRUTH_PREFIX) for entry in os.listdir(directory)):
        return LabelledVideo(name, directory, directory)
    return None


def _search_tree(directory: Path, root: Path, ancestors: frozenset[Path]) -> Iterator[LabelledVideo | Path]:
    """Yield the labelled videos, and the directories of images that are not inside one."""
    name = root.name if directory == root else directory.relative_to(root).as_posix()
    if (video := _recognize_layout(directory, name)) is not None:
        yield video
    elif directory.resolve() not in ancestors:  # symbolic links may form a cycle
        if len(list_images(directory)) >= MIN_REPORTED_IMAGE_COUNT:
            yield directory
        for child in sorted(directory.iterdir()):
            if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
                yield from _search_tree(child, root, ancestors | {directory.resolve()})


def find_videos(
    dataset: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    ground_truth: str = "auto",
    sparse_labels: bool = False,
    value_range: Sequence[int] | None = None,
) -> list[LabelledVideo]:
    """Find the labelled videos in a directory tree. Warns about directories of images that belong to none.

    Args:
        dataset: one sequence, a tree of them, or a list of either.
        ground_truth: the label encoding, one of `ENCODINGS`. "auto" decides it for each sequence.
        sparse_labels: accept missing masks in the range of a `temporalROI.txt`.
        value_range: the values of 16-bit frames that map to black and white. None estimates them.

    Returns:
        The videos, each named by its path in the tree, such as "baseline/highway". The tree of a list is
        the deepest directory that holds all its items.

    Raises:
        OSError: if `dataset` cannot be listed.
        ValueError: if an item holds no labelled video, or an argument is invalid.
    """
    validate_encoding(ground_truth)
    if not isinstance(sparse_labels, bool):
        raise ValueError(f"sparse_labels must be true or false, got {sparse_labels!r}")
    validated_range = None if value_range is None else validate_value_range(value_range)
    datasets = [dataset] if isinstance(dataset, str | os.PathLike) else list(dataset)
    if not datasets:
        raise ValueError("dataset must name at least one directory")
    root = Path(os.path.commonpath(map(os.path.abspath, datasets)))
    entries: dict[LabelledVideo | Path, None] = {}  # an ordered set, because the datasets may overlap
    for path in datasets:
        found = list(_search_tree(Path(os.path.abspath(path)), root, frozenset()))
        if not any(isinstance(entry, LabelledVideo) for entry in found):
            raise ValueError(
                f"{path} holds no labelled video: expected input/ and groundtruth/ as in CDnet, "
                "or the layout of CAMO_UOW, LASIESTA or Wallflower"
            )
        entries |= dict.fromkeys(found)
    videos = [entry for entry in entries if isinstance(entry, LabelledVideo)]
    truth_directories = {video.truth_directory for video in videos}
    if unused := [entry for entry in entries if isinstance(entry, Path) and entry not in truth_directories]:
        names = ", ".join(path.relative_to(root).as_posix() for path in unused[:5])
        warnings.warn(
            f"not scored, as part of no labelled video: {names} ({len(unused)} in all)", stacklevel=2
        )
    return [
        replace(video, ground_truth=ground_truth, sparse_labels=sparse_labels, value_range=validated_range)
        for video in videos
    ]
