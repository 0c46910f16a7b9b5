"""The evaluation loops: over a model's masks, and over masks that another program wrote."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from pytorch_lightning import Trainer
from torch import Tensor
from torch.nn.functional import interpolate
from tqdm import tqdm

from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.io.predictions import find_prediction_directories, iterate_predictions
from torchbgs.lightning.data import Batch, VideoDataModule
from torchbgs.lightning.distributed import GatheringModule, make_trainer
from torchbgs.lightning.recorder import Recorder, ScoringOutputs
from torchbgs.lightning.scores import Scores
from torchbgs.models.base import BackgroundModel
from torchbgs.pipeline.failures import explain_memory_errors
from torchbgs.pipeline.preprocessing import resize_image
from torchbgs.stream import Stream
from torchbgs.utils.transfer import Download, upload_frames
from torchbgs.utils.validation import validate_number


class ScoringModule(GatheringModule):
    """Runs a `Stream` over a `VideoDataModule`, and accumulates the pixel counts of each video.

    Args:
        model: the background model.
        compile: passed to `Stream`.
        threshold: the mask is `score > threshold`.
        learning_rate: a multiplier on the model's own.
        outputs: the curves and images to produce in the same pass.

    Raises:
        ValueError: if `compile` is not a bool or None, or a number is out of range.
    """

    def __init__(
        self,
        model: BackgroundModel,
        compile: bool | None = None,
        threshold: float = 0.0,
        learning_rate: float = 1.0,
        outputs: ScoringOutputs | None = None,
    ) -> None:
        super().__init__()
        if compile not in (None, True, False):
            raise ValueError(f"compile must be true, false or null, got {compile!r}")
        validate_number(-math.inf, threshold=threshold)
        validate_number(0, learning_rate=learning_rate)
        self.stream = Stream(model, compile)
        self.stream.threshold, self.stream.learning_rate = float(threshold), float(learning_rate)
        self.outputs = outputs or ScoringOutputs()

    def on_test_start(self) -> None:
        super().on_test_start()
        # On a cluster, only rank 0 knows the output directory.
        self.recorder = Recorder(self.trainer.strategy.broadcast(self.outputs))
        self.pending: tuple[Batch, Download, Tensor] | None = None

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """Upload the frames while the previous step runs. The labels stay on the host, with the recorder."""
        return (
            batch if device.type == "cpu" else batch._replace(frames=upload_frames([batch.frames], device)[0])
        )

    def test_step(self, batch: Batch) -> None:
        self.stream.reset(batch.reset_rows)
        masks = Download(self.stream(batch.frames))
        if batch.background_rows:
            state = self.stream.state
            for name, settled in self.stream.model.settle(state).items():
                state[name][batch.background_rows] = settled[batch.background_rows]
        # The host records the previous step while the device runs this one.
        self.record_pending_step()
        self.pending = batch, masks, self.stream.score

    def record_pending_step(self) -> None:
        if self.pending is None:
            return
        (batch, download, scores), self.pending = self.pending, None
        masks = download.get_result()
        truths = {label.row: label.truth for label in batch.labels}
        for row, name, number in batch.frame_ids:
            score = None
            if self.recorder.outputs.curves and row in truths:
                score = interpolate(scores[row, None], batch.source_size, mode="nearest-exact")[0]
                if batch.reset_rows is None or row in batch.reset_rows:
                    score = score - math.inf  # a first frame's mask is empty at every threshold
            mask = resize_image(masks[row], batch.source_size)
            self.recorder.add_frame(name, number, mask, score, truths.get(row))

    def on_test_end(self) -> None:
        self.record_pending_step()
        self.stream.reset()
        data: VideoDataModule = self.trainer.datamodule  # type: ignore[attr-defined]
        self.results = self.recorder.collect_results([job.video for job in data.jobs], data.failures)
        super().on_test_end()

    @explain_memory_errors("lower batch_size, or downscale the frames and their masks")
    def score(self, data: VideoDataModule, trainer: Trainer | None = None) -> Scores:
        """Score each video of `data` from a fresh state, with `trainer` or else `make_trainer()`."""
        return Scores.from_results(self.gather_results(trainer or make_trainer(), data), data.initialization)


def evaluate(
    model: BackgroundModel,
    videos: Sequence[LabelledVideo],
    *,
    batch_size: int | None = None,
    compile: bool | None = None,
    threshold: float = 0.0,
    initialization: str = "first_frame",
    downscale: float = 1,
    learning_rate: float = 1.0,
    outputs: ScoringOutputs | None = None,
    trainer: Trainer | None = None,
) -> Scores:
    """Score a model on labelled videos by CDnet's rules.

    Args:
        model: the background model.
        videos: the videos, as from `torchbgs.io.datasets.find_videos`.
        batch_size: the number of videos of one size that run concurrently. It does not affect the counts.
            None is 1 on a CPU, and otherwise up to 8.
        compile: passed to `Stream`.
        threshold: the mask is `score > threshold`.
        initialization, downscale: as for `VideoDataModule`.
        learning_rate, outputs: as for `ScoringModule`.
        trainer: provides the devices. The default is `make_trainer()`.

    Returns:
        The scores. A video that cannot be read is listed in their `failures`.

    Raises:
        ValueError: if an argument is out of range.
    """
    module = ScoringModule(model, compile, threshold, learning_rate, outputs)
    videos = [replace(video, all_frames=True) for video in videos] if module.outputs.masks else videos
    return module.score(VideoDataModule(videos, batch_size, initialization, downscale), trainer)


def evaluate_predictions(
    directory: str | os.PathLike[str],
    videos: Sequence[LabelledVideo],
    *,
    threshold: float = 0.0,
    outputs: ScoringOutputs | None = None,
) -> Scores:
    """Score the masks that another program wrote, by the rules of `evaluate`.

    Args:
        directory: holds a directory of numbered images for each video, such as `baseline/highway/bin000001.png`.
        videos: the videos, as from `torchbgs.io.datasets.find_videos`.
        threshold: the mask is `score > threshold`, where black has the score -4 and white 4.
        outputs: the curves and images to produce in the same pass.

    Returns:
        The scores. A video whose masks are missing or unreadable is listed in their `failures`.

    Raises:
        OSError: if `directory` is not a directory.
        ValueError: if `threshold` is not a finite number.
    """
    validate_number(-math.inf, threshold=threshold)
    directories, failures = find_prediction_directories(Path(directory), videos)
    recorder = Recorder(outputs or ScoringOutputs())
    for video in tqdm([each for each in videos if each.name in directories], leave=False, disable=None):
        try:
            predictions = iterate_predictions(directories[video.name], video, bool(recorder.outputs.masks))
            for number, score, truth in predictions:
                recorder.add_frame(video.name, number, score > threshold, score, truth)
        except (OSError, ValueError) as error:
            failures[video.name] = str(error)
    return Scores.from_results(recorder.collect_results(videos, failures), None)
