"""Train a small network to count what moves, with and without the mask channel.

    python -m experiments.mask_channel [--epochs 30] [--seeds 8]

Each generated clip holds static and moving discs. The network sees its last frame alone,
or that frame with its soft mask, or, as a control, that frame with its difference from the first.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from statistics import fmean

import torch
from torch import Tensor, nn

from torchbgs import GMM, AppendMask, BackgroundModel, FusionNet
from torchbgs.io.tables import Row, format_table

FRAME_SIZE, FRAME_COUNT, DISC_COUNT = 32, 16, 3


def generate_clips(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return clips (count,T,3,H,W) in [0, 1], and the number of moving discs in each."""

    def sample_uniform(*shape: int) -> Tensor:
        return torch.rand(count, *shape, generator=generator)

    clips = nn.functional.interpolate(sample_uniform(3, 4, 4), (FRAME_SIZE, FRAME_SIZE), mode="bilinear")[
        :, None
    ]
    moving = (sample_uniform() * (DISC_COUNT + 1)).long()
    y, x = torch.meshgrid(torch.arange(FRAME_SIZE), torch.arange(FRAME_SIZE), indexing="ij")
    for disc in range(DISC_COUNT):
        velocity = torch.polar(2.0 * (moving > disc), 6.283 * sample_uniform())[:, None]
        end = torch.view_as_complex(4 + (FRAME_SIZE - 8) * sample_uniform(2))[:, None]
        path = (end + velocity * torch.arange(1 - FRAME_COUNT, 1))[:, :, None, None, None]
        clips = torch.where(torch.hypot(x - path.real, y - path.imag) < 3, sample_uniform(1, 3, 1, 1), clips)
    return (clips + 0.01 * torch.randn(clips.shape, generator=generator)).clamp(0, 1), moving


def append_last_mask(
    create_model: Callable[[], BackgroundModel], initialization: str, clips: Tensor
) -> Tensor:
    """Return the last frame of each clip, with its soft mask as a fourth channel."""
    return AppendMask(create_model(), compile=False, initialization=initialization)(clips)[:, -1]


INPUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "frame": lambda clips: clips[:, -1],
    "frame and difference": lambda clips: torch.cat([clips[:, -1], (clips[:, -1] - clips[:, 0]).abs()], 1),
    "frame and GMM mask, first_frame": partial(append_last_mask, GMM, "first_frame"),
    "frame and GMM mask, estimate": partial(append_last_mask, GMM, "estimate"),
    "frame and FusionNet mask, first_frame": partial(append_last_mask, FusionNet, "first_frame"),
    "frame and FusionNet mask, estimate": partial(append_last_mask, FusionNet, "estimate"),
}


def measure_accuracy(images: Tensor, labels: Tensor, epochs: int) -> float:
    """Train on the first three quarters, and score the rest."""
    layers: list[nn.Module] = []
    for channels in (images.shape[1], 16, 16):
        layers += [nn.Conv2d(channels, 16, 3, stride=2, padding=1), nn.BatchNorm2d(16), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, DISC_COUNT + 1))
    optimizer, split = torch.optim.Adam(network.parameters(), 3e-3), 3 * len(images) // 4
    for _ in range(epochs):
        for batch in torch.randperm(split).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    return (network.eval()(images[split:]).argmax(1) == labels[split:]).float().mean().item()


def main(argv: list[str] | None = None) -> list[Row]:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=1024)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=8)
    args = parser.parse_args(argv)
    clips, labels = generate_clips(args.clips, torch.Generator().manual_seed(0))
    rows: list[Row] = []
    for name, transform in INPUTS.items():
        images, scores = torch.cat([transform(chunk) for chunk in clips.split(32)]), []
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            scores.append(measure_accuracy(images, labels, args.epochs))
        rows.append({"Input": name, "Accuracy": fmean(scores), "Lowest": min(scores), "Highest": max(scores)})
    print(format_table(rows, markdown=True))
    return rows


if __name__ == "__main__":
    main()
