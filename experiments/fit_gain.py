"""The gain from `torchbgs fit`: fit on the first half of each video's scored range, and score the second.

python -m experiments.fit_gain DATASET [model=fwfc] [any other setting of `torchbgs fit`]
"""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from torchbgs.cli.config import build_model, compose_config, get_dataset_arguments
from torchbgs.cli.fit import get_fit_arguments
from torchbgs.io.datasets import find_videos
from torchbgs.io.tables import Row, format_table
from torchbgs.lightning import evaluate, fit


def main(argv: Sequence[str] | None = None) -> list[Row]:
    """Print and return one row per video, and one for their mean."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    args, overrides = parser.parse_known_args(argv)
    config = compose_config("fit", overrides)
    model = build_model(config)

    scores = {}
    for video in find_videos(args.dataset, **get_dataset_arguments(config)):
        fitted_model = fit(model, [video.part([0, 0.5], config.labels)], **get_fit_arguments(config)).model
        held_out = [video.part([0.5, 1])]
        before, after = (
            evaluate(candidate, held_out, compile=config.compile).check().overall["f_measure"]
            for candidate in (model, fitted_model)
        )
        scores[video.name] = [before, after, (after - before) / max(1 - before, 1e-9)]
    scores["Mean"] = [fmean(column) for column in zip(*scores.values())]
    columns = ("F before", "F after", "Reduction of 1 - F")
    rows: list[Row] = [{"Video": name, **dict(zip(columns, row))} for name, row in scores.items()]
    print(format_table(rows, markdown=True))
    return rows


if __name__ == "__main__":
    main()
