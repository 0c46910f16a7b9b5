"""Accuracy against speed, for every method in a table from `python -m experiments.speed VIDEO suite=all`.

python -m experiments.accuracy_speed DATASET SPEED_CSV --out DIR
"""

import csv
from argparse import ArgumentParser
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure
from omegaconf import OmegaConf

from experiments.table_counts import compute_video_counts, find_model
from experiments.timing import write_report
from torchbgs.io.datasets import find_videos
from torchbgs.io.tables import Row


def plot_points(points: dict[str, tuple[float, float]]) -> Figure:
    """Plot each method's (frames per second, mean F-measure), with the peers in grey."""
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots()
    for label, is_torchbgs, color, marker in [
        ("torchbgs", True, "C0", "o"),
        ("OpenCV, BGSLibrary", False, "0.45", "s"),
    ]:
        group = {
            name: point for name, point in points.items() if (find_model(name) is not None) == is_torchbgs
        }
        speeds, scores = zip(*group.values())
        axes.scatter(speeds, scores, c=color, marker=marker, label=label)
        for name, point in group.items():
            title = type(find_model(name)).__name__ if is_torchbgs else name
            overlaps = any(0.7 < x / point[0] < 1.4 and 0 < y - point[1] < 0.02 for x, y in group.values())
            offset = (0, 6 if is_torchbgs and not overlaps else -12)
            axes.annotate(title, point, offset, textcoords="offset points", ha="center", color=color, size=8)
    axes.set(xscale="log", xlabel="Frames a second, one thread", ylabel="Mean F-measure")
    axes.margins(0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    return figure


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("speeds", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--known", nargs="*", default=[], metavar="NAME=F", help="mean F-measures that are not measured again"
    )
    args = parser.parse_args()
    with args.speeds.open(encoding="utf-8-sig") as file:
        speeds = {row["Method"]: 1000 / float(row["ms a frame"]) for row in csv.DictReader(file)}

    scores = {name: float(score) for name, score in (item.split("=") for item in args.known)}
    unscored_names = [name for name in speeds if name not in scores]
    config = OmegaConf.create({"inputs": ["plain"], "refine": {}, "compile": True})
    videos = [
        compute_video_counts(video, unscored_names, config, args.out / "counts")
        for video in find_videos(args.dataset)
    ]
    scores |= {name: fmean(counts[name, "plain"].f_measure for counts in videos) for name in unscored_names}
    points = {name: (speed, scores[name]) for name, speed in speeds.items()}
    rows: list[Row] = [{"Method": name, "Frames a second": x, "Mean F": y} for name, (x, y) in points.items()]
    write_report(rows, args.out / "accuracy-speed")
    plot_points(points).savefig(args.out / "accuracy-speed.png", dpi=110)


if __name__ == "__main__":
    main()
