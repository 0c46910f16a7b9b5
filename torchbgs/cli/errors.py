"""Errors and warnings as single lines on standard error."""

import os
import re
import sys
import traceback

from torchbgs.io.urls import redact_text


def format_error(error: BaseException) -> str:
    """Return the message of `error` as one line, without Hydra's boilerplate."""
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    text = str(error)
    if override := getattr(error, "override", None):
        return f"cannot parse {override}: check its brackets and quotes, or pass a path by an option such as --roi"
    text = re.split(r"\n\s*(?:Config search path|See https://hydra|full_key)", text)[0]
    return " ".join(text.split()) or type(error).__name__


def report_error(error: Exception, subject: object = "error") -> None:
    """Print a user error as one line. Any other exception is a bug, and is printed with its traceback.

    URLs in the message and the traceback lose their credentials.

    Args:
        error: the exception.
        subject: the prefix of the line, such as the input that failed.
    """
    from av import FFmpegError
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    user_errors = (
        ValueError,
        TypeError,
        OSError,
        MemoryError,
        FFmpegError,
        HydraException,
        OmegaConfBaseException,
    )
    if os.environ.get("HYDRA_FULL_ERROR") or not isinstance(error, user_errors):
        print(redact_text("".join(traceback.format_exception(error))), end="", file=sys.stderr)
    message = redact_text(format_error(error).removeprefix(f"{subject}: "))
    print(f"torchbgs: {subject}: {message}", file=sys.stderr)


def report_warning(message: Warning | str, *_: object) -> None:
    """Print a warning as one line. Has the signature of `warnings.showwarning`."""
    print(f"torchbgs: warning: {message}", file=sys.stderr)
