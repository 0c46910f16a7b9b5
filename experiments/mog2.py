"""Two checks against OpenCV's MOG2, on labelled videos.

    python -m experiments.mog2 agreement DATASET
    python -m experiments.mog2 control DATASET

`agreement` is the percentage of pixels on which `GMM` gives MOG2's mask. `control` is the baseline for FWFC:
MOG2's rule with FWFC's morphology, at each threshold.
"""

from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from torchvision.transforms.v2.functional import rgb_to_grayscale

from experiments.peers import Peer
from torchbgs import FWFC, GMM, Stream
from torchbgs.io.datasets import find_videos
from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.io.tables import Row, format_table
from torchbgs.metrics import Counts


def measure_agreement(video: LabelledVideo) -> dict[str, float]:
    """Return the percentage of equal mask pixels after the first frame, in colour and in grey."""
    pairs = {name: (Stream(GMM(), compile=True), Peer("MOG2")) for name in ("colour", "grey")}
    percentages = defaultdict(list)
    for frame, _ in video:
        for (name, (stream, peer)), image in zip(pairs.items(), (frame, rgb_to_grayscale(frame))):
            matches = stream(image) == peer(image)
            percentages[f"{name}, %"].append(100 * int(matches.count_nonzero()) / matches.numel())
    return {name: fmean(values[1:]) for name, values in percentages.items()}


def measure_control(video: LabelledVideo) -> dict[str, float]:
    """Score every threshold in one run: MOG2's threshold does not affect its updates."""
    gmm, paper_model = GMM(), FWFC.paper()
    stream = Stream(gmm, compile=True)
    counts: dict[float, Counts] = defaultdict(Counts)
    for frame, truth in video:
        stream(frame)
        if truth is not None:
            deviations = paper_model.cleaned(stream.score) + gmm.threshold**0.5
            for threshold in (1.0, 1.5, 1.75, 2.0, 2.25, 2.5, 3.0, 4.0):
                counts[threshold] += Counts.of(deviations > threshold, truth)
    return {f"F at varThreshold {threshold**2:.1f}": counts[threshold].f_measure for threshold in counts}


def main() -> None:
    checks = {"agreement": measure_agreement, "control": measure_control}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("dataset", type=Path)
    args = parser.parse_args()
    videos = {video.name: checks[args.check](video) for video in find_videos(args.dataset)}
    videos["Mean"] = {
        key: fmean(results[key] for results in videos.values()) for key in next(iter(videos.values()))
    }
    rows: list[Row] = [
        {"": key, **{name: results[key] for name, results in videos.items()}} for key in videos["Mean"]
    ]
    print(format_table(rows, markdown=True))


if __name__ == "__main__":
    main()
