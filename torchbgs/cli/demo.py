"""`torchbgs demo`: `segment` on a generated scene."""

from argparse import Namespace
from pathlib import Path

from torchbgs.cli.config import build_model, compose_config
from torchbgs.cli.segment import create_options, get_model_config, print_summary
from torchbgs.io.scene import open_demo_scene
from torchbgs.pipeline import SegmentSummary
from torchbgs.pipeline.output_directory import InputPaths
from torchbgs.pipeline.run_record import create_run_record, list_file_paths, read_run_record
from torchbgs.pipeline.runner import segment_source
from torchbgs.pipeline.segment_directory import SegmentDirectory

FRAME_COUNT, HEIGHT, WIDTH = 120, 240, 320
DEMO_INPUT = {"path": None}


def run_command(args: Namespace, overrides: list[str]) -> int:
    config = compose_config("segment", overrides)
    options = create_options(config)
    record = {"input": DEMO_INPUT, **create_run_record(get_model_config(config), options)}
    directory = SegmentDirectory(args.out / "demo", record, input_paths=InputPaths(list_file_paths(record)))
    directory.overwrite = options.overwrite or read_run_record(directory.path).get("input") == DEMO_INPUT
    source = open_demo_scene(FRAME_COUNT, HEIGHT, WIDTH, options.fps)
    record = segment_source(source, directory, None if options.resume else build_model(config), options)
    print_summary(
        SegmentSummary(Path("demo"), directory.path, "finished", record["frames"], record["events"])
    )
    if options.overlay:
        overlay_path = directory.path / "overlay.mp4"
        print(f"Play {overlay_path}: a boat crosses rippling water, and a camouflaged animal the bank.")
    print("Next: torchbgs segment YOUR_VIDEO --out results")
    return 0
