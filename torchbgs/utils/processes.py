"""Process tree cleanup."""

from contextlib import suppress

import psutil


def kill_descendants(pid: int) -> None:
    """Kill all descendants of the process `pid`."""
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
