"""What an evaluation keeps of each frame: pixel counts, curves, masks and error images."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.io.masks import write_mask
from torchbgs.lightning.curves import CurveAccumulator
from torchbgs.lightning.scores import GroundTruthSummary, VideoResult
from torchbgs.metrics import IGNORED, Counts

# By the index `2 * truth + mask`: true negative, false positive, false negative, true positive; then ignored.
ERROR_COLORS = [(0, 0, 0), (255, 0, 0), (0, 0, 255), (0, 255, 0), (128, 128, 128)]


@dataclass(frozen=True)
class ScoringOutputs:
    """The optional results of an evaluation. Images replace files of the same name.

    Attributes:
        curves: compute `Scores.curves`.
        masks: a directory for each frame's mask, as `<video name>/bin<number>.png`.
        error_images: a directory for each scored frame's errors, as `<video name>/err<number>.png`.
    """

    curves: bool = False
    masks: str | os.PathLike[str] | None = None
    error_images: str | os.PathLike[str] | None = None


def write_error_image(path: Path, mask: Tensor, truth: Tensor) -> None:
    """Write the agreement of the bool `mask` and the int8 `truth`, both (1,H,W), in `ERROR_COLORS`."""
    indices = torch.where(truth == IGNORED, len(ERROR_COLORS) - 1, 2 * truth + mask)
    image = Image.fromarray(indices[0].to("cpu", torch.uint8).numpy())
    image.putpalette([level for color in ERROR_COLORS for level in color])
    image.save(path, compress_level=1)


class Recorder:
    """Accumulates the results of the frames of several videos, which may be interleaved."""

    def __init__(self, outputs: ScoringOutputs) -> None:
        self.outputs = outputs
        self.counts: dict[str, Counts] = defaultdict(Counts)
        self.curves: dict[str, CurveAccumulator] = {}
        self.image_paths: dict[str, list[str]] = defaultdict(list)

    def add_frame(
        self, name: str, number: int, mask: Tensor, score: Tensor | None, truth: Tensor | None
    ) -> None:
        """Record frame `number` of the video `name`. The tensors are (1,H,W); only curves need `score`."""
        if self.outputs.masks:
            write_mask(self._create_image_path(self.outputs.masks, name, f"bin{number:06d}.png"), mask.cpu())
        if truth is None:
            return
        self.counts[name] += Counts.of(mask, truth)
        if self.outputs.error_images:
            path = self._create_image_path(self.outputs.error_images, name, f"err{number:06d}.png")
            write_error_image(path, mask, truth)
        if self.outputs.curves and score is not None:
            if name not in self.curves:
                self.curves[name] = CurveAccumulator().to(score.device)
            self.curves[name].update(score, truth.to(score.device))

    def _create_image_path(self, directory: str | os.PathLike[str], name: str, file_name: str) -> Path:
        path = Path(directory, name, file_name)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.image_paths[name].append(str(path))
        return path

    def collect_results(
        self, videos: Sequence[LabelledVideo], failures: Mapping[str, str]
    ) -> dict[str, VideoResult | str]:
        """Return each recorded video's result or error message. The images of a failed video are deleted."""
        results: dict[str, VideoResult | str] = dict(failures)
        for name in failures:
            for path in self.image_paths[name]:
                Path(path).unlink(missing_ok=True)
        for video in videos:
            if video.name in failures or video.name not in self.counts:
                continue
            if self.counts[video.name] == Counts():
                results[video.name] = "its ground truth marks every pixel as ignored"
                continue
            summary = GroundTruthSummary(video.encoding.name, len(video.truths))
            curve = self.curves[video.name].compute_curve() if self.outputs.curves else None
            results[video.name] = VideoResult(self.counts[video.name], summary, curve)
        return results
