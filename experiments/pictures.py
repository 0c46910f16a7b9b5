"""The manual's figures of the demo scene.

python -m experiments.pictures --out docs/images
"""

from argparse import ArgumentParser
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from torchbgs import FWFC, GMM, FusionNet, Stream
from torchbgs.io.scene import demo_scene


def plot_masks(video: Tensor) -> Figure:
    images = {"Frame": video[-1].permute(1, 2, 0)}
    for name, model in [("GMM (as OpenCV's MOG2)", GMM()), ("FusionNet", FusionNet())]:
        images[name] = Stream(model, compile=False)(video[None])[0, -1, 0]
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    for axes, (name, image) in zip(figure.subplots(1, 3), images.items()):
        axes.imshow(image, cmap="gray")
        axes.set(title=name, xticks=[], yticks=[])
    return figure


def plot_evidence(video: Tensor) -> Figure:
    model = FWFC()
    bands = model.evidence(video[None, -1], model(video[None, :-1])[1])[0, 0]
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    grid = figure.subplots(4, len(bands))
    for row, name in enumerate(["LL", "LH", "HL", "HH"]):
        for level, axes in enumerate(grid[row]):
            image = axes.imshow(bands[level, row], cmap="RdBu_r", vmin=-8, vmax=8)
            axes.set(
                xticks=[], yticks=[], ylabel="" if level else name, title="" if row else f"Level {level + 1}"
            )
    figure.colorbar(image, ax=grid, shrink=0.6, label="Log-likelihood ratio of foreground")
    return figure


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    output_directory = parser.parse_args().out
    output_directory.mkdir(parents=True, exist_ok=True)
    video = torch.stack([frame for frame, _ in demo_scene()][:90])
    plot_masks(video).savefig(output_directory / "demo.png", dpi=100)
    plot_evidence(video).savefig(output_directory / "fwfc-evidence.png", dpi=80)


if __name__ == "__main__":
    main()
