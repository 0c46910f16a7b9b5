"""The command line's grammar and help. This module does not import torch."""

import os
import re
import textwrap
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import NoReturn

from torchbgs.io.urls import STANDARD_INPUT, is_malformed_url, is_url, redact_text

# Options that set a config key: mostly paths, which Hydra's grammar would reject or alter.
OPTION_SETTINGS = (
    "weights",
    "refine.weights",
    "roi",
    "regions",
    "exclude",
    "resume",
    "predictions",
    "overwrite",
)

SEGMENT_DESCRIPTION = """\
Write events, a review page, tracks, masks and an overlay video to DIR/<input's stem>/.
A rerun skips finished inputs, and applies new event or track settings without the model.
If an input fails, it is reported, the others continue, and the exit status is 1.

  torchbgs segment yard.mp4 frames/ --out results downscale=2
  torchbgs segment camera/ --out results masks=false overlay=false clips=true --roi gate=631,532,210,127"""
GRID_SETTINGS_HELP = "start=HH:MM:SS selects the frame. The other input settings of segment apply too."
REGION_HELP = "[NAME=]X,Y,WIDTH,HEIGHT or a polygon, [NAME=]X1,Y1,X2,Y2,X3,Y3,...; repeatable"


class _RedactingParser(ArgumentParser):
    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        """Exit without the credentials of any URL that `message` quotes."""
        super().exit(status, message and redact_text(message))


def _format_settings_help(command: str) -> str:
    """List the groups of conf/, and the commented settings of the command's YAML."""
    conf = files("torchbgs.conf")
    lines = []
    for group in ("model", "refine"):
        options = sorted(file.name.removesuffix(".yaml") for file in (conf / group).iterdir())
        default = re.findall(rf"- {group}: (\w+)", (conf / "base.yaml").read_text())[0]
        lines.append(f"{f'{group}={default}':22} or {', '.join(name for name in options if name != default)}")
    lines.append(
        "model.NAME=VALUE, refine.NAME=VALUE  any argument of the constructor; a wrong NAME lists them"
    )
    lines.append("model=MODULE.Class     a model of your own, imported from the working directory")
    if command in ("segment", "evaluate"):
        lines.append("trainer=ddp trainer.devices=N  distribute the inputs over N processes or GPUs")
    if (file := conf / f"{'segment' if command == 'demo' else command}.yaml").is_file():
        for key, value, comment in re.findall(r"^(\w+): (.+?) +# (.+)$", file.read_text(), re.MULTILINE):
            lines.append(f"{f'{key}={value}':22} {comment}")
    return "settings, as key=value after the paths (defaults shown):\n" + textwrap.indent(
        "\n".join(lines), "  "
    )


def _create_parser() -> ArgumentParser:
    parser = _RedactingParser(
        prog="torchbgs",
        description="Find what moves in fixed-camera video.",
        epilog="Start with `torchbgs demo`. `torchbgs COMMAND --help` lists a command's settings.",
    )
    parser.add_argument("--version", action="version", version=version("torchbgs"))
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, usage: str, summary: str) -> ArgumentParser:
        command = commands.add_parser(
            name,
            usage=f"torchbgs {name} {usage} [options] [key=value ...]",
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=GRID_SETTINGS_HELP if name == "grid" else _format_settings_help(name),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.add_argument("--config", type=Path, metavar="YAML", help="a file of settings")
        if name == "grid":
            return command
        command.add_argument("--weights", metavar="FILE", help="a model saved by `torchbgs fit`")
        command.add_argument("--refine-weights", metavar="FILE", help="VGG16 weights for refine=")
        return command

    demo = add_command("demo", "[--out DIR]", "segment a generated scene")
    demo.add_argument("--out", type=Path, metavar="DIR", default="torchbgs-demo", help="default: %(default)s")

    segment = add_command("segment", "INPUT... --out DIR", "write events, tracks, masks and an overlay video")
    segment.description = SEGMENT_DESCRIPTION
    grid = add_command("grid", "INPUT --out FILE", "write a frame with a coordinate grid, for --roi")
    grid.add_argument("--out", type=Path, metavar="FILE", required=True, help="a .png or .jpg file")
    grid.add_argument("--overwrite", action="store_true", help="replace an earlier file")
    for command in (segment, grid):
        inputs_help = (
            "video, directory of videos or frames, TIFF stack, URL, /dev/video0, or - for standard input"
        )
        command.add_argument("inputs", nargs="+", metavar="INPUT", help=inputs_help)
        roi_help = f"detect only here: {REGION_HELP}. Or an image that is white in the region"
        command.add_argument("--roi", action="append", metavar="REGION", help=roi_help)
        command.add_argument(
            "--exclude", action="append", metavar="REGION", help="detect nothing here; repeatable"
        )
    segment.add_argument("--resume", metavar="FILE", help="continue from a stream saved by save_stream=true")

    evaluate = add_command("evaluate", "DATASET... --out DIR", "score a model against labelled video")
    evaluate.add_argument("-m", "--multirun", action="store_true", help="sweep, as in model=gmm,vibe")
    evaluate.add_argument("--predictions", metavar="DIR", help="score these masks from another program")
    fit = add_command("fit", "DATASET --out DIR", "tune a model's weights on labelled frames")
    for command in (evaluate, fit):
        command.add_argument("inputs", nargs="+", metavar="DATASET", help="one sequence, or a tree of them")
    for command in (segment, evaluate, fit):
        command.add_argument(
            "--out", type=Path, metavar="DIR", required=True, help="directory for the results"
        )
    for command in (demo, segment, evaluate, fit):
        command.add_argument("--overwrite", action="store_true", help="replace earlier results")

    export = add_command("export", "--out FILE", "save a model that runs without torchbgs")
    formats = ".pt (TorchScript), .pt2 (torch.export) or .onnx"
    export.add_argument("--out", type=Path, metavar="FILE", required=True, help=formats)
    export.add_argument("--resume", metavar="FILE", help="a saved stream, to export with its background")
    export.add_argument("--overwrite", action="store_true", help="replace an earlier file")
    return parser


def _is_override(argument: str) -> bool:
    return re.match(r"~\w[\w./@]*$|[+~]*[a-zA-Z_][\w./@]*=", argument) is not None


def _separate_regions(parser: ArgumentParser, args: Namespace) -> None:
    """Move the coordinates among `args.roi` to `args.regions`, and leave the image in `args.roi`."""
    values = getattr(args, "roi", None) or []
    args.regions = [
        value
        for value in values
        if re.fullmatch(r"(.*=)?[-\d\s.]*,[-\d\s.,]*|.*(,\s*-?\d+){3}\W*", value, re.DOTALL)
        and not os.path.exists(value)
    ]
    images = [value for value in values if value not in args.regions]
    if len(images) > 1:
        _exit_with_usage_error(parser, f"--roi takes one image, got {images[0]} and {images[1]}")
    args.roi = images[0] if images else None


def _exit_with_usage_error(parser: ArgumentParser, cause: str) -> NoReturn:
    """Exit with the status of `parser.error`, but in one line."""
    parser.exit(2, f"torchbgs: error: {cause}\n")


def parse_arguments(argv: Sequence[str] | None = None) -> tuple[Namespace, list[str]]:
    """Parse a command line.

    Args:
        argv: the arguments after the program name. The default is `sys.argv[1:]`.

    Returns:
        The paths and options, and the Hydra overrides.

    Raises:
        FileNotFoundError: if every positional argument is an override.
        SystemExit: with status 2 if the command line is malformed.
    """
    parser = _create_parser()
    args, remaining = parser.parse_known_args(argv)
    positionals = getattr(args, "inputs", [])
    # `a=b.mp4` is a path if it exists and precedes the options.
    paths = [argument for argument in positionals if os.path.exists(argument) or not _is_override(argument)]
    overrides = [argument for argument in positionals if argument not in paths] + [
        item for item in remaining if _is_override(item)
    ]
    for argument in remaining:
        if not _is_override(argument):
            if (argument.startswith("-") and argument != STANDARD_INPUT) or args.command not in (
                "segment",
                "evaluate",
            ):
                _exit_with_usage_error(
                    parser, f"{argument} is not an option or key=value: see torchbgs {args.command} --help"
                )
            paths.append(argument)
    if any(is_malformed_url(path) and not os.path.exists(path) for path in paths):
        _exit_with_usage_error(
            parser, "a URL must begin with its scheme and two slashes, such as rtsp or http"
        )
    if args.command in ("evaluate", "fit") and (urls := list(filter(is_url, paths))):
        _exit_with_usage_error(parser, f"a DATASET must be a directory, got {urls[0]}")
    if positionals and not paths:
        raise FileNotFoundError(f"no such file or directory: {positionals[0]}")
    if urls := [
        override for override in overrides if is_url(override.partition("=")[2]) and args.command == "segment"
    ]:
        _exit_with_usage_error(parser, f"a URL must be an INPUT and not a setting, got {urls[0]}")
    _separate_regions(parser, args)
    if args.command == "grid" and len(paths) > 1:
        _exit_with_usage_error(parser, f"grid takes one INPUT, got {len(paths)}")
    # `Path` would collapse the slashes of a URL, and equate `./-` with standard input.
    accepts_live = args.command in ("segment", "grid")
    args.inputs = [
        path if accepts_live and (is_url(path) or path == STANDARD_INPUT) else Path(path) for path in paths
    ]
    if args.command == "fit":
        if len(paths) > 1:
            _exit_with_usage_error(
                parser, f"{args.command} takes one DATASET, not {len(paths)}: pass their parent directory"
            )
        args.dataset = args.inputs[0]
    return args, overrides
