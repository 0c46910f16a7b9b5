"""One of the papers' tables, on the available videos, as Markdown, CSV and a bar chart.

python -m experiments.tables DATASET --out DIR table=refinement_4 [key=value ...]
"""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

import hydra

from experiments import peers, table_layouts
from experiments.table_counts import compute_video_counts
from torchbgs.cli.config import list_targets
from torchbgs.io.datasets import find_videos
from torchbgs.io.tables import format_table, write_bar_chart, write_csv, write_text

CONFIG_DIRECTORY = Path(__file__).resolve().parent / "conf"


def main(argv: Sequence[str] | None = None) -> None:
    """Write `<table>.md`, `<table>.csv` and `<table>.png`, and print the table.

    Args:
        argv: DATASET, `--out DIR` and Hydra overrides of conf/tables.yaml. The default is `sys.argv[1:]`.

    Raises:
        SystemExit: with status 2 if DATASET has none of the table's videos, or a model or an input is unknown.
        ValueError: if DATASET holds no labelled video, or a video cannot be scored.
    """
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args, overrides = parser.parse_known_args(argv)
    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        config = hydra.compose("tables", overrides, return_hydra_config=True)

    video_names = config.videos
    videos = [
        video
        for video in find_videos(args.dataset)
        if not video_names or table_layouts.contains_video(video.name, video_names)
    ]
    if not videos:
        parser.error(f"{args.dataset} holds none of this table's videos: {', '.join(video_names)}")
    missing_peers = [
        name
        for name in config.models
        if name in peers.BGSLIBRARY_CLASS_NAMES and name not in peers.list_available_peers()
    ]
    models = [name for name in config.models if name not in missing_peers]
    valid_names = {*list_targets("model"), *peers.list_available_peers()}, {"plain", "grey", *config.refine}
    for key, names, options in zip(("models", "inputs"), (models, config.inputs), valid_names):
        if not names or not set(names) <= options:
            parser.error(f"{key} must be one or more of {', '.join(sorted(options))}, got {list(names)}")

    results = {
        video.name: compute_video_counts(video, models, config, args.out / "counts") for video in videos
    }
    table = getattr(table_layouts, f"tabulate_{config.layout}")(results, config)
    sections = [
        f"# {config.title}",
        format_table(table.rows, markdown=True),
        format_table([{"Our figures cover": name} for name in results], markdown=True),
    ]
    if missing_peers:
        sections.append(f"Not run, because no installed `pybgs` provides them: {', '.join(missing_peers)}.")
    path_stem = args.out / config.hydra.runtime.choices.table
    write_text(path_stem.with_suffix(".md"), "\n\n".join(sections))
    write_csv(path_stem.with_suffix(".csv"), table.rows)
    write_bar_chart(path_stem.with_suffix(".png"), table.bars, table.axis_label, table.error_bars)
    print(format_table(table.rows))


if __name__ == "__main__":
    main()
