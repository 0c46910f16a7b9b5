"""Scoring and fitting on PyTorch Lightning."""

from torchbgs.lightning.data import VideoDataModule
from torchbgs.lightning.distributed import make_trainer, map_over_ranks
from torchbgs.lightning.fitting import Fitted, fit
from torchbgs.lightning.recorder import ScoringOutputs
from torchbgs.lightning.scores import Scores
from torchbgs.lightning.scoring import ScoringModule, evaluate, evaluate_predictions

__all__ = [
    "Fitted",
    "Scores",
    "ScoringModule",
    "ScoringOutputs",
    "VideoDataModule",
    "evaluate",
    "evaluate_predictions",
    "fit",
    "make_trainer",
    "map_over_ranks",
]
