"""The worker's entry point: `python -m torchbgs.compiler PARENT_PID SCRATCH_DIRECTORY`."""

import gc
import json
import os
import pickle
import shutil
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from torchbgs.utils.processes import kill_descendants


def exit_with_parent(parent_pid: int, scratch_directory: Path) -> None:
    """Stop this process and its compilers once the parent is gone, even if it was killed."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    kill_descendants(os.getpid())
    shutil.rmtree(scratch_directory, ignore_errors=True)
    os._exit(1)


def main() -> None:
    parent_pid, scratch_directory = int(sys.argv[1]), Path(sys.argv[2])
    threading.Thread(target=exit_with_parent, args=(parent_pid, scratch_directory), daemon=True).start()
    gc.disable()  # the process is short-lived, and imports and tracing produce little garbage
    try:
        from torchbgs.compiler.build import build_kernel

        # The parent wrote this file into a directory that only the user can access.
        request, directory = pickle.loads((scratch_directory / "request.pickle").read_bytes())
        result = {"path": str(build_kernel(request, directory, scratch_directory))}
    except Exception as error:
        lines = str(error).strip().splitlines()
        details = [line for line in lines if "error:" in line][:1]  # the C++ compiler's own message
        result = {"error": " ".join([f"{type(error).__name__}:", *lines[:1], *details])}
        sys.excepthook(type(error), error, error.__traceback__)
    (scratch_directory / "result.json").write_text(json.dumps(result), encoding="utf-8")
    kill_descendants(os.getpid())
    sys.stderr.flush()
    os._exit(0)  # interpreter shutdown would take seconds


if __name__ == "__main__":
    main()
