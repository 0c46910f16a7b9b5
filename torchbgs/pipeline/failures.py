"""Termination and memory exhaustion as ordinary exceptions, so that outputs are closed and marked."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import av
import torch


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, which is handled like SIGINT."""

    signal_number = signal.SIGTERM


def raise_interrupt(signal_number: int, _: object) -> NoReturn:
    """Signal handler: raise `Terminated` or `KeyboardInterrupt`, and ignore any further SIGTERM.

    Schedulers signal both a process and its group, and a second exception would abort the cleanup.
    """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Terminated if signal_number == signal.SIGTERM else KeyboardInterrupt


@contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` in the block on SIGTERM. Has no effect outside the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, raise_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def explain_memory_errors(advice: str) -> Iterator[None]:
    """Convert each library's allocation failure to a `MemoryError` whose message includes `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError, av.ExternalError) as error:
        # torch's CPU allocator, C++ and `threading` raise a plain RuntimeError, and libx264 a generic error.
        pattern = (
            "DefaultCPUAllocator|bad_alloc|can't start new thread|Generic error.*avcodec_(open2|send_frame)"
        )
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or re.search(pattern, str(error)):
            raise MemoryError(f"out of memory: {advice}") from error
        raise
