"""Runs the worker process that builds a kernel, and stops it when the interpreter exits."""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from torchbgs.compiler.aot_cache import find_kernel
from torchbgs.compiler.request import KernelRequest
from torchbgs.compiler.signature import find_external_modules

# After this many builds of a kernel were cancelled at exit, the next is awaited, so short runs warm the cache.
MAX_ABANDONED_BUILDS = 2

pickle_lock = threading.Lock()


class BuildError(Exception):
    """A kernel cannot be built. The message gives the cause."""


class Build:
    """One kernel's build. The constructor snapshots the model, and `run` may be called from another thread."""

    active: set["Build"] = set()

    def __init__(self, request: KernelRequest, directory: Path) -> None:
        if getattr(sys, "frozen", False):  # `sys.executable` would start the application again
            raise BuildError("a frozen application has no Python interpreter to compile with")
        self.inputs, self.directory = request.inputs, directory
        self.payload = serialize_request(request, directory)
        self.attempts_path = directory / "attempts"
        self.is_awaited_at_exit = self.is_cancelled = False
        self.process: subprocess.Popen[bytes] | None = None
        self.process_lock, self.finished = threading.Lock(), threading.Event()

    def run(self) -> Path:
        """Return the kernel's path. A lock makes other threads and processes wait for the same kernel."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self.directory / "build.lock"):
                return find_kernel(self.directory, self.inputs) or self.run_worker()
        except OSError as error:
            raise BuildError(
                f"{error}. The cache directory {self.directory.parent} must be writable: "
                "set TORCHINDUCTOR_CACHE_DIR to choose another"
            ) from error

    def run_worker(self) -> Path:
        # The file's size counts the builds that were started and never ended.
        with self.attempts_path.open("ab") as file:
            self.is_awaited_at_exit = file.tell() >= MAX_ABANDONED_BUILDS
            file.write(b".")
        Build.active.add(self)
        try:
            with TemporaryDirectory(prefix="torchbgs-build-", ignore_cleanup_errors=True) as scratch_path:
                return self.run_process(Path(scratch_path))
        finally:
            if not self.is_cancelled:
                self.attempts_path.unlink(missing_ok=True)
            Build.active.discard(self)
            self.finished.set()

    def run_process(self, scratch_directory: Path) -> Path:
        """Start the worker, wait for it, and return the kernel's path or raise `BuildError`."""
        (scratch_directory / "request.pickle").write_bytes(self.payload)
        command = [sys.executable, "-P", "-m", "torchbgs.compiler", str(os.getpid()), str(scratch_directory)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        log_path, result_path = self.directory / "build.log", scratch_directory / "result.json"
        with self.process_lock, log_path.open("wb") as log:
            if self.is_cancelled:
                raise BuildError("the build was cancelled")
            try:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=environment,
                    process_group=0,
                )
            except OSError as error:
                raise BuildError(f"the compiler process cannot start: {error}") from error
        status = self.process.wait()
        if not result_path.exists():
            raise BuildError(f"the compiler process ended with status {status}; see {log_path}")
        result = json.loads(result_path.read_bytes())
        if "error" in result:
            raise BuildError(result["error"])
        return Path(result["path"])

    def cancel(self) -> None:
        """Kill the worker and its compilers, and wait until its temporary files are removed."""
        from torchbgs.utils.processes import kill_descendants

        with self.process_lock:
            self.is_cancelled = True
            if self.process is not None and self.process.poll() is None:
                kill_descendants(self.process.pid)
                self.process.kill()
        self.finished.wait(timeout=5)


def serialize_request(request: KernelRequest, directory: Path) -> bytes:
    """Pickle a user's classes by value, so that the worker traces the code that this process has loaded."""
    import cloudpickle

    with pickle_lock:
        names = find_external_modules(request.model) - cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in names & sys.modules.keys()]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps((request, directory))
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


def cancel_builds() -> None:
    """Stop all of this process's builds."""
    for build in list(Build.active):
        build.cancel()


@atexit.register
def finish_or_cancel_builds() -> None:
    """Wait for the builds that reached `MAX_ABANDONED_BUILDS`, except after an exception, and cancel the others."""
    with suppress(KeyboardInterrupt):
        for build in list(Build.active):
            if build.is_awaited_at_exit and not hasattr(sys, "last_exc"):
                print("torchbgs: finishing a one-time compile for later runs (Ctrl-C skips)", file=sys.stderr)
                build.finished.wait()
    cancel_builds()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Build.active.clear)
