"""Fit the band gains and the context fusion of `FWFC()`, and write the weights that ship in the package.

    python -m experiments.fwfc_fit --sources DATASET... --videos DATASET... --out weights.safetensors

Camouflaged scenes are generated from the `--sources`, and the `--videos` are used unchanged. Each round records
band evidence with the previous round's model, which determines where the mixtures learn, and then trains on it.
"""

import random
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, softplus
from tqdm import tqdm

from experiments.camouflage_scenes import PARAMETER_RANGES, Sample, generate_scene, load_source
from torchbgs import FWFC, Stream
from torchbgs.functional.band_statistics import translation_weights
from torchbgs.functional.frames import to_grey, to_levels
from torchbgs.io.datasets import find_videos
from torchbgs.metrics import BACKGROUND, FOREGROUND
from torchbgs.models.fwfc import DEFAULT_CORRELATION, FITTED_LEVELS
from torchbgs.models.fwfc.context import ContextFusion

DEFAULT_THRESHOLD = 3.0
FRAME_INTERVAL = 14
# Inputs are divided by this during training: about the deviation of the LL and of the detail ratio.
RATIO_SCALE = torch.tensor([2.0, 3.0])


@dataclass(frozen=True)
class Recording:
    """Frames of one video: band `evidence` (T,levels,4,h,w), and each cell's `labels` (T,2,h,w).

    The two label planes are the fractions of the cell's pixels that are foreground and background.
    """

    evidence: Tensor
    labels: Tensor
    mean_area: float


class TrainableFusion(nn.Module):
    """The fitted part of `FWFC()`, as a function of recorded evidence, in well-conditioned parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.context = ContextFusion(1)
        # For LL, for LH and HL together, and for HH.
        self.log_gains = nn.Parameter(torch.zeros(FITTED_LEVELS, 3))
        self.hidden = nn.Linear(16, len(self.context.hidden_bias))
        self.output = nn.Linear(len(self.context.hidden_bias), 1)

    def compute_weights(self) -> dict[str, Tensor]:
        """Return the buffers of `FWFC`, by name."""
        weight = self.hidden.weight / RATIO_SCALE.repeat(8)
        return {
            "gains": self.log_gains.exp()[:, [0, 1, 1, 2]],
            "context.local_weight": weight[:, :12],
            "context.frame_weight": weight[:, 12:],
            "context.hidden_bias": 3 * self.hidden.bias,
            "context.output_weight": 3 * self.output.weight[0],
            "context.output_bias": 3 * self.output.bias + DEFAULT_THRESHOLD,
        }

    def forward(self, evidence: Tensor) -> Tensor:
        """Return the score (B,1,h,w) that `FWFC()` computes from `evidence` (B,levels,4,h,w)."""
        weights = self.compute_weights()
        band_weights = translation_weights(FITTED_LEVELS, DEFAULT_CORRELATION)[:, None] * weights.pop("gains")
        ratios = torch.einsum("blohw,lo->bohw", evidence, band_weights / band_weights.sum(0))
        planes = torch.stack([ratios[:, 0], ratios[:, 1:].sum(1)], 1)
        buffers = {name.removeprefix("context."): weight for name, weight in weights.items()}
        return torch.func.functional_call(self.context, buffers, planes) - DEFAULT_THRESHOLD


def record_evidence(model: FWFC, samples: Iterable[Sample], compile: bool) -> Recording:
    """Run `model` over `samples` in grey, and record every `FRAME_INTERVAL`-th labelled frame."""
    stream, evidence, labels = Stream(model, compile), [], []
    for index, (frame, truth) in enumerate(samples):
        grey = to_grey(to_levels(frame[None])).round().byte()
        if truth is not None and index % FRAME_INTERVAL == FRAME_INTERVAL - 1:
            evidence.append(model.evidence(grey, stream.state)[0, 0].half())
            planes = torch.cat([truth == FOREGROUND, truth == BACKGROUND]).float()
            labels.append(
                adaptive_avg_pool2d(planes, (evidence[-1].shape[-2], evidence[-1].shape[-1])).half()
            )
        stream(grey)
    stacked_labels = torch.stack(labels)
    return Recording(
        torch.stack(evidence), stacked_labels, float(stacked_labels[:, 0].float().sum()) / len(labels)
    )


def compute_loss(fusion: TrainableFusion, recording: Recording, is_cropped: bool) -> Tensor:
    """Return the errors on two random frames relative to the foreground area, which approximates 1 - F.

    Crops add examples without any object, and examples that one object fills.
    """
    indices = random.choices(range(len(recording.labels)), k=2)
    window = []
    for side in recording.labels.shape[-2:]:
        length = random.randint(side // 4, side // 2 + 1) if is_cropped else side
        start = random.randint(0, side - length)
        window.append(slice(start, start + length))
    score = fusion(recording.evidence[indices][..., window[0], window[1]].float())[:, 0]
    foreground, background = recording.labels[indices][..., window[0], window[1]].float().unbind(1)
    errors = foreground * (-score).sigmoid() + background * score.sigmoid()
    cross_entropy = foreground * softplus(-score) + background * softplus(score)
    return (errors + 0.2 * cross_entropy).sum() / (2 * recording.mean_area + 200 + foreground.sum())


def train_fusion(fusion: TrainableFusion, groups: list[list[Recording]], step_count: int) -> None:
    """Train with one whole and one cropped example from each of the `groups` in every step."""
    optimizer = torch.optim.Adam(fusion.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.015, total_steps=step_count, pct_start=0.1)
    for _ in tqdm(range(step_count), "train", disable=None):
        for group in groups:
            for is_cropped in (False, True):
                compute_loss(fusion, random.choice(group), is_cropped).backward()
        nn.utils.clip_grad_norm_(fusion.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=Path, nargs="+", required=True)
    parser.add_argument("--videos", type=Path, nargs="+", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--scenes", type=int, default=16, help="scenes of each kind in a round")
    parser.add_argument("--steps", type=int, default=2500, help="optimiser steps in a round")
    parser.add_argument("--eager", action="store_true", help="do not compile the model")
    args = parser.parse_args(argv)

    random.seed(0)
    torch.manual_seed(0)
    sources = [load_source(video) for dataset in args.sources for video in find_videos(dataset)]
    backgrounds = [source.background for source in sources]
    videos = [video for dataset in args.videos for video in find_videos(dataset)]
    fusion, model = TrainableFusion(), FWFC(correlation=DEFAULT_CORRELATION)
    for _ in range(args.rounds):
        groups: list[Sequence[Iterable[Sample]]] = [videos]
        for kind in PARAMETER_RANGES:
            seeds = random.sample(range(2**31), args.scenes)
            groups.append(
                [
                    generate_scene(kind, source, backgrounds, seed)
                    for source, seed in zip(cycle(sources), seeds)
                ]
            )
        recordings = [
            [
                record_evidence(model, samples, not args.eager)
                for samples in tqdm(group, "record", disable=None)
            ]
            for group in groups
        ]
        train_fusion(fusion, recordings, args.steps)
        weights = {name: weight.detach().contiguous() for name, weight in fusion.compute_weights().items()}
        save_file(weights, args.out)
        model = FWFC()
        model.load_state_dict(model.state_dict() | weights)


if __name__ == "__main__":
    main()
