"""BandFusion's F-measure with one component disabled at a time, on grey and enlarged frames, and beside peers.

python -m experiments.band_fusion DATASET... [--rows NAME...]
"""

from argparse import ArgumentParser
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from torch.nn.functional import interpolate

from experiments.peers import Peer
from experiments.table_counts import Segmenter, count_segmenter_pixels
from torchbgs import BandFusion, Stream
from torchbgs.functional.frames import to_grey
from torchbgs.io.datasets import find_videos
from torchbgs.io.tables import Row, format_table

# Factors on the model's buffers, so that one compiled step serves every row.
ABLATIONS: dict[str, dict[str, float | list[float]]] = {
    "default": {},
    "no chroma": {"evidence.weights": [1, 0, 0, 1, 1, 1, 1, 1]},
    "no coarse band": {"evidence.weights": [2, 1, 1, 0, 1, 1, 1, 1]},
    "no detail bands": {"evidence.weights": [2, 1, 1, 2, 0, 0, 0, 0]},
    "no exposure gain": {"exposure": 0},
    "no light or halo tolerance": {"evidence.light_tolerance": 0, "evidence.halo_tolerance": 0},
    "no shake tolerance": {"evidence.shake_tolerance": 0},
    "no shadow rule": {"evidence.shadow_strength": 0},
    "blind to edges": {"evidence.edge_softness": 1000},
}


def create_segmenter(row: str) -> Segmenter:
    """Return the frame-to-mask function for `row`: an ablation, "grey", "twice the size" or a peer's name."""
    if row == "grey":
        segment = create_segmenter("default")
        return lambda frame: segment(to_grey(frame[None].float())[0].round().to(torch.uint8))
    if row == "twice the size":
        segment = create_segmenter("default")
        upsample = partial(interpolate, scale_factor=2, mode="bilinear")
        return lambda frame: segment(upsample(frame[None])[0])[:, ::2, ::2]
    if row not in ABLATIONS:
        return Peer(row)
    model = BandFusion()
    for name, factor in ABLATIONS[row].items():
        model.get_buffer(name).mul_(torch.tensor(factor))
    stream = Stream(model, compile=True)
    # A grey frame scores as its RGB copy does, which avoids a second compile.
    return lambda frame: stream(frame.expand(3, -1, -1))


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--rows", nargs="+", default=[*ABLATIONS, "grey", "twice the size"])
    args = parser.parse_args(argv)

    for dataset in args.datasets:
        scores: dict[str, dict[str, float]] = {row: {} for row in args.rows}
        for video in find_videos(dataset):
            samples = list(video)
            for row, video_scores in scores.items():
                video_scores[video.name] = count_segmenter_pixels(create_segmenter(row), samples).f_measure
        rows: list[Row] = [
            {"": row, **video_scores, "Mean": fmean(video_scores.values())}
            for row, video_scores in scores.items()
        ]
        print(format_table(rows, markdown=True), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
