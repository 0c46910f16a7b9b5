"""The `torchbgs` command: parse the arguments, call `torchbgs.cli.<command>.run_command`, report errors."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from torchbgs.cli.arguments import OPTION_SETTINGS, parse_arguments
from torchbgs.cli.errors import report_error, report_warning


@cache
def _import_command(command: str) -> ModuleType:
    """Import a command's module, and with it torch."""
    # Spinning OpenMP threads would take CPU time from the decoding and writing threads.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # At 4K, frames and eager temporaries are mapped anew each time, and huge pages make that cheaper.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Imports create no garbage, and traversing their objects takes most of a second.
    gc.disable()
    try:
        return import_module(f"torchbgs.cli.{command}")
    finally:
        gc.freeze()
        gc.enable()
        # Frozen objects are never finalized, which nanobind extensions report as leaks at exit.
        atexit.register(gc.unfreeze)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command.

    Args:
        argv: the arguments after the program name. The default is `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 after an error, 130 after SIGINT, 143 after SIGTERM.

    Raises:
        SystemExit: with status 2 for a malformed command line, and 0 after `--help` or `--version`.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names may not be encodable
    try:
        args, overrides = parse_arguments(argv)
        from torchbgs.cli.overrides import quote_value, read_overrides  # --help does not import Hydra

        file_overrides = read_overrides(args.config, overrides) if args.config else []
        options = {key: getattr(args, key.replace(".", "_"), None) for key in OPTION_SETTINGS}
        option_overrides = [f"{key}={quote_value(value)}" for key, value in options.items() if value]
        command = _import_command(args.command)
        from torchbgs.pipeline.failures import interrupt_on_sigterm

        with warnings.catch_warnings(), interrupt_on_sigterm():
            warnings.showwarning = report_warning  # type: ignore[assignment]
            return command.run_command(args, file_overrides + overrides + option_overrides)
    except KeyboardInterrupt as interrupt:
        print("torchbgs: interrupted", file=sys.stderr)
        if worker := sys.modules.get("torchbgs.compiler.worker"):
            worker.cancel_builds()  # or the exit might wait for one
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    except Exception as error:
        report_error(error)
        return 1


def run_program() -> NoReturn:
    """Run `main` as the whole process. After the exit handlers, skip the teardown of torch's modules (0.6 s)."""
    status: int | None = None

    def exit_immediately() -> None:
        if status == 0:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    atexit.register(exit_immediately)  # handlers run in reverse order, so this one follows the command's
    status = main()
    sys.exit(status)
