"""`torchbgs grid`: call `torchbgs.pipeline.write_grid`."""

from argparse import Namespace

from torchbgs.cli.config import compose_config
from torchbgs.cli.errors import report_error
from torchbgs.cli.segment import create_options
from torchbgs.io.urls import redact_address
from torchbgs.pipeline import write_grid


def run_command(args: Namespace, overrides: list[str]) -> int:
    options = create_options(compose_config("segment", overrides))
    try:
        write_grid(args.inputs[0], args.out, options)
    except (OSError, ValueError) as error:
        report_error(error, redact_address(args.inputs[0]))
        return 1
    print(f"{args.out}: pass a region to segment as --roi X,Y,WIDTH,HEIGHT")
    return 0
