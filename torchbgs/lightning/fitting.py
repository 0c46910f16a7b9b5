"""Tuning of a model's fusion weights and thresholds on a few labelled frames."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.lightning.data import Batch, VideoDataModule
from torchbgs.lightning.distributed import make_trainer, propagate_interrupts, suppress_lightning_logs
from torchbgs.lightning.scores import Scores
from torchbgs.lightning.scoring import ScoringModule
from torchbgs.metrics import BACKGROUND, FOREGROUND, Counts
from torchbgs.models.base import BackgroundModel, State
from torchbgs.pipeline.failures import explain_memory_errors
from torchbgs.utils.validation import validate_integer, validate_number

# With a slope of 1, the many correctly classified background pixels would dominate the loss.
SIGMOID_SLOPE = 4.0


@dataclass(frozen=True)
class Fitted:
    """The result of `fit`.

    Attributes:
        model: the model with the best weights.
        history: the F-measure on the labelled frames, at the start and after each round.
    """

    model: BackgroundModel
    history: list[float]


class _RecordingModule(ScoringModule):
    """Scores, and saves each labelled frame with the preceding state. These need not fit in memory."""

    def __init__(self, model: BackgroundModel, compile: bool | None, directory: Path) -> None:
        super().__init__(model, compile)
        self.directory = directory
        self.example_paths: list[Path] = []

    def test_step(self, batch: Batch) -> None:
        if batch.labels and batch.reset_rows is not None:  # a video's first frame has no state
            ((_, name, truth),) = batch.labels
            self.example_paths.append(self.directory / f"{len(self.example_paths)}.pt")
            with self.example_paths[-1].open("wb") as file:  # given a path, torch hides ENOSPC
                torch.save((name, batch.frames, self.stream.state, truth), file)
        super().test_step(batch)


def compute_soft_f_loss(score: Tensor, truth: Tensor, counts: Counts) -> Tensor:
    """Compute one frame's contribution to its video's 1 - F, linearized at the video's counts.

    Args:
        score: the model's signed score.
        truth: int8 labels of the same shape.
        counts: the pixel counts of the whole video.

    Returns:
        A scalar that is differentiable with respect to `score`.
    """
    probability = (SIGMOID_SLOPE * score).sigmoid()
    false_negatives = ((1 - probability) * (truth == FOREGROUND)).sum()
    false_positives = (probability * (truth == BACKGROUND)).sum()
    f_measure = max(counts.f_measure, 0.1)  # at 0, false positives would have no cost
    denominator = max(2 * counts.tp + counts.fp + counts.fn, 1)
    return ((2 - f_measure) * false_negatives + f_measure * false_positives) / denominator


class _FittingModule(LightningModule):
    """Learns a log factor for each weight, so that one step size suits all units and no sign changes."""

    def __init__(self, model: BackgroundModel, scores: Scores, learning_rate: float) -> None:
        super().__init__()
        self.model = deepcopy(model).requires_grad_(False)
        self.names = [name for name, weight in model.named_parameters() if weight.requires_grad]
        self.deltas = nn.ParameterList(torch.zeros_like(model.get_parameter(name)) for name in self.names)
        self.scores, self.learning_rate = scores, learning_rate

    def compute_weights(self) -> dict[str, Tensor]:
        initial_weights = map(self.model.get_parameter, self.names)
        return {
            name: torch.where(initial == 0, delta, initial * delta.exp())
            for name, initial, delta in zip(self.names, initial_weights, self.deltas)
        }

    def training_step(self, example: tuple[str, Tensor, State, Tensor]) -> Tensor:
        name, frames, state, truth = example
        score, _ = torch.func.functional_call(self.model, self.compute_weights(), (frames, state))
        return compute_soft_f_loss(score, truth, self.scores.videos[name])

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.deltas, self.learning_rate)
        step_count = int(self.trainer.estimated_stepping_batches)
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, step_count)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def _create_example_loader(paths: Any) -> DataLoader[Any]:
    if not paths:
        raise ValueError("only first frames are labelled, and their mask is always empty: label later ones")
    load = partial(torch.load, weights_only=True)
    return DataLoader(paths, None, shuffle=True, collate_fn=load, generator=torch.Generator().manual_seed(0))


@suppress_lightning_logs()
@propagate_interrupts()
def fit(
    model: BackgroundModel,
    videos: Sequence[LabelledVideo],
    *,
    rounds: int = 4,
    epochs: int = 3,
    learning_rate: float | None = None,
    compile: bool | None = None,
    **trainer_options: Any,
) -> Fitted:
    """Tune a copy of `model` on the scored frames of `videos`, on which it never scores below `model`.

    Gradients account neither for morphology nor for a mask's effect on later updates. The videos therefore
    run again after each round, and a round that lowers the F-measure is reverted and halves the step size.

    Args:
        model: the initial model, which is not modified.
        videos: the labelled videos.
        rounds: the number of times to optimize and then rerun the videos.
        epochs: the passes over the labelled frames per round.
        learning_rate: approximately the relative change of a weight per step. The default is 0.05, and less
            for a model with many weights, whose changes add up.
        compile: passed to `Stream`.
        **trainer_options: passed to `make_trainer`.

    Returns:
        The tuned model and the F-measure of each round.

    Raises:
        ValueError: if the model has no weights, the labels have no foreground, a video cannot be read,
            or the trainer has several ranks.
    """
    validate_integer(1, rounds=rounds, epochs=epochs)
    best_model = deepcopy(model).make_trainable() if model.tunable() else deepcopy(model)
    if not any(weight.requires_grad for weight in best_model.parameters()):
        raise ValueError(
            f"{type(model).__name__} has no weights to fit: name them in its tunable(), or choose FusionNet, "
            "BandFusion, FWFC, GMM or GrimsonGMM"
        )
    if learning_rate is None:
        learning_rate = min(0.05, sum(weight.numel() for weight in best_model.parameters()) ** -0.5)
    validate_number(1e-9, 1, learning_rate=learning_rate)
    create_trainer = partial(make_trainer, **trainer_options, max_epochs=epochs)
    if create_trainer().world_size > 1:
        raise ValueError("fit runs on one device: set the trainer's devices to 1")
    data = VideoDataModule(videos, batch_size=1)

    with TemporaryDirectory(prefix="torchbgs-fit-") as directory:

        def record_examples(model: BackgroundModel) -> tuple[Scores, DataLoader[Any]]:
            module = _RecordingModule(model, compile, Path(directory))
            return module.score(data, create_trainer()).check(), _create_example_loader(module.example_paths)

        scores, examples = record_examples(best_model)
        if not any(counts.tp + counts.fn for counts in scores.videos.values()):
            raise ValueError("the labelled frames hold no foreground: label frames that contain objects")
        history = [scores.overall["f_measure"]]
        for _ in tqdm(range(rounds), unit="round", position=1, leave=False, disable=None):
            module = _FittingModule(best_model, scores, learning_rate)
            with explain_memory_errors("downscale the frames and their masks"):
                create_trainer().fit(module, examples)
            candidate = deepcopy(best_model)
            candidate.load_state_dict(module.compute_weights(), strict=False)
            scores, _ = record_examples(candidate)  # rewrites the files that `examples` reads
            if scores.overall["f_measure"] >= max(history):
                best_model = candidate
            else:
                learning_rate /= 2
            history.append(scores.overall["f_measure"])
    fitted_model = deepcopy(model)
    fitted_model.load_state_dict(best_model.state_dict())
    return Fitted(fitted_model, history)
