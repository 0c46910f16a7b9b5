"""Decides whether a stream loads a kernel, starts a build or waits, and reports each failure once."""

import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from torchbgs.compiler.aot_cache import find_kernel, get_cache_directory
from torchbgs.compiler.aot_loader import Kernel, load_kernel
from torchbgs.compiler.request import KernelRequest
from torchbgs.compiler.worker import Build, BuildError

# Seconds for which a default stream waits for a cached kernel to load. A GPU's first load can take longer.
LOAD_TIMEOUT = 1.0

# This process's loads and builds. A failed job is kept, so that it is not retried.
jobs: dict[object, Future[Kernel]] = {}
jobs_lock = threading.Lock()
reported_causes: set[str] = set()


class KernelProvider:
    """Provides the kernel for one request.

    Args:
        request: the kernel to provide.
    """

    def __init__(self, request: KernelRequest) -> None:
        self.request = request
        self.directory: Path | None = None
        # A user's code is not in the key, so its jobs are shared only by instances of the same classes.
        self.classes = tuple(map(type, request.model.modules()))

    def poll(self, blocking: bool, may_build: bool) -> Kernel | None:
        """Return the kernel, or None if it is not ready or cannot be built.

        Args:
            blocking: build the kernel if necessary, and wait for it.
            may_build: start a build in the background, unless another is running.
        """
        try:
            job, timeout = self.get_job(blocking, may_build)
            if job is None or not wait([job], None if blocking else timeout).done:
                return None
            if (error := job.exception()) is None:
                return job.result()
        except Exception as setup_error:
            error = setup_error
        report_failure(error)
        return None

    def get_job(self, blocking: bool, may_build: bool) -> tuple[Future[Kernel] | None, float]:
        """Return the request's job, which is started if allowed, and the seconds to wait for it."""
        is_first_call = self.directory is None
        self.directory = self.directory or get_cache_directory() / self.request.compute_key()
        job_id = (self.directory, self.request.inputs, self.classes)
        with jobs_lock:
            if job_id in jobs:
                return jobs[job_id], 0
            if is_first_call and (path := find_kernel(self.directory, self.request.inputs)):
                jobs[job_id] = start_job(partial(load_kernel, path))
                return jobs[job_id], LOAD_TIMEOUT
            if blocking or (may_build and all(job.done() for job in jobs.values())):
                jobs[job_id] = start_job(self.prepare_build(self.directory))
            return jobs.get(job_id), 0

    def prepare_build(self, directory: Path) -> Callable[[], Kernel]:
        try:
            build = Build(self.request, directory)
        except Exception as error:
            return partial(raise_error, BuildError(f"the model cannot be sent to the compiler: {error}"))
        return lambda: load_kernel(build.run())


def raise_error(error: Exception) -> Kernel:
    raise error


def start_job(function: Callable[[], Kernel]) -> Future[Kernel]:
    """Run `function` in a daemon thread. An executor's threads would block the interpreter's exit."""
    job: Future[Kernel] = Future()

    def run() -> None:
        try:
            job.set_result(function())
        except Exception as error:
            job.set_exception(error)

    threading.Thread(target=run, name="torchbgs-compile", daemon=True).start()
    return job


def report_failure(error: BaseException) -> None:
    """Warn once for each cause."""
    cause = str(error) if isinstance(error, BuildError) else f"{type(error).__name__}: {error}"
    if cause not in reported_causes:
        reported_causes.add(cause)
        warnings.warn(
            f"torchbgs cannot compile here and runs eagerly, with the same masks but slower. Cause: {cause}. "
            "compile=False silences this warning.",
            RuntimeWarning,
            stacklevel=2,
        )


def reset_after_fork() -> None:
    """Reset the lock and drop unfinished jobs, because a forked child has none of its parent's threads."""
    global jobs_lock
    jobs_lock = threading.Lock()
    for job_id in [job_id for job_id, job in jobs.items() if not job.done()]:
        del jobs[job_id]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_after_fork)
