"""The default compile policy, with real worker processes. One small model keeps the builds short."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import torch

from tests.model_factories import RunningMean, compute_agreement, create_clips
from torchbgs import GMM, Stream
from torchbgs.compiler import policy, private_names, worker
from torchbgs.compiler.aot_loader import load_kernel

VIDEO = create_clips(batch=1, channels=1)
SHORT_RUN_SCRIPT = """
import time, torch, torchbgs
from torchbgs.compiler.worker import Build
stream = torchbgs.Stream(torchbgs.GMM(modes=2))
stream(torch.zeros(1, 3, 1, 400, 500))
while stream.compiled_step.kernel is None and not any(build.process for build in list(Build.active)):
    time.sleep(0.01)
print(*[build.process.pid for build in Build.active] or ["warm"], flush=True)
"""


@pytest.fixture
def disable_background_builds():
    """Overrides the suite's fixture."""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """An empty kernel cache, in a process that has compiled nothing. Inductor keeps its own cache."""
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(policy, "jobs", {})
    monkeypatch.setattr(policy, "reported_causes", set())
    return tmp_path / "torchbgs"


@pytest.fixture
def worker_runs(monkeypatch):
    runs, run_worker = [], worker.Build.run_worker
    monkeypatch.setattr(worker.Build, "run_worker", lambda build: (runs.append(build), run_worker(build))[1])
    return runs


def wait_until_exited(process, timeout):
    deadline = time.monotonic() + timeout
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)


def assert_one_warning_and_eager_masks(model, cause):
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        streams = [Stream(model, compile=True) for _ in range(2)]
        masks = [stream(VIDEO) for stream in streams]
    assert len(caught) == 1
    assert all(torch.equal(each, model(VIDEO)[0] > 0) for each in masks)
    return str(caught[0].message)


@pytest.mark.slow
def test_a_cold_stream_never_blocks_and_threads_share_its_build(cache_directory, worker_runs):
    model = GMM(history=503, modes=2)
    model.compile_after = 0
    stream, eager, durations = Stream(model), Stream(model, compile=False), []
    with ThreadPoolExecutor(2) as pool:
        stream(VIDEO[:, :2]), eager(VIDEO[:, :2])
        clips = [VIDEO, create_clips(batch=1, channels=1, height=50, width=71)]
        futures = [pool.submit(Stream(model, compile=True), clip) for clip in clips]
        while stream.compiled_step.kernel is None:
            start, frame = time.perf_counter(), VIDEO[:, len(durations) % 12]
            mask = stream(frame)
            durations.append(time.perf_counter() - start)
            assert compute_agreement(mask, eager(frame)) >= 0.999
            time.sleep(0.2)
    assert len(durations) > 1 and max(durations) < 2
    assert compute_agreement(stream(VIDEO), eager(VIDEO)) >= 0.999
    for clip, future in zip(clips, futures):
        assert compute_agreement(future.result(), model(clip)[0] > 0) >= 0.999
    assert len(worker_runs) == 1


@pytest.mark.slow
def test_short_runs_leave_no_process_and_warm_the_cache(cache_directory):
    def run_script():
        result = subprocess.run(
            [sys.executable, "-c", SHORT_RUN_SCRIPT], capture_output=True, text=True, check=True
        )
        assert result.stdout == "warm\n" or not psutil.pid_exists(int(result.stdout))
        return result

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SHORT_RUN_SCRIPT + "input()"], **pipes) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until_exited(orphan, timeout=30)
    assert run_script().stderr == ""
    assert not list(cache_directory.glob("*/*.so"))
    assert "finishing a one-time compile" in run_script().stderr
    assert run_script().stdout == "warm\n"

    (library,) = cache_directory.glob("*/*.so")
    os.truncate(library, 5000)
    assert run_script().stdout != "warm\n"
    assert not library.exists()


@pytest.mark.slow
def test_a_custom_model_compiles_and_applies_a_changed_setting():
    class Local(RunningMean):
        pass

    stream = Stream(Local(), compile=True)
    assert compute_agreement(stream(VIDEO), Local()(VIDEO)[0] > 0) >= 0.999
    assert stream.compiled_step.kernel is not None
    stream.compiles, stream.model.threshold = None, 1000
    assert not stream(VIDEO[:, -1]).any()


@pytest.mark.slow
def test_a_missing_compiler_warns_once(cache_directory, monkeypatch):
    monkeypatch.setenv("CXX", str(cache_directory / "none"))
    assert_one_warning_and_eager_masks(GMM(modes=2), r"cannot compile here.*C\+\+ compiler")


def test_an_unwritable_cache_warns_with_its_cause(cache_directory):
    cache_directory.write_text("a file, because root may write to any directory")
    assert "C++" not in assert_one_warning_and_eager_masks(GMM(), "must be writable")


def test_a_model_that_cannot_be_pickled_runs_eagerly(cache_directory):
    model = RunningMean()
    model.source = (index for index in range(3))
    assert_one_warning_and_eager_masks(model, "cannot be sent to the compiler")


def test_a_missing_private_name_falls_back_to_eager(monkeypatch):
    Stream(GMM(), compile=True)(create_clips())
    monkeypatch.setattr(policy, "jobs", {})
    monkeypatch.setattr(policy, "load_kernel", load_kernel.__wrapped__)
    monkeypatch.setitem(private_names.PRIVATE_NAMES, "create_handles", "torch._C:_removed_name")
    with pytest.warns(RuntimeWarning, match="_removed_name"):
        assert torch.equal(Stream(GMM(), compile=True)(create_clips()), GMM()(create_clips())[0] > 0)


def test_a_cached_kernel_runs_the_first_step_with_other_settings(monkeypatch, worker_runs):
    video = create_clips()
    Stream(GMM(), compile=True)(video)
    worker_runs.clear()
    monkeypatch.setattr(policy, "jobs", {})
    monkeypatch.setattr(policy, "LOAD_TIMEOUT", 60)
    stream = Stream(GMM(threshold=25, history=9, var_init=70))
    masks = stream(video[:, :2])
    assert stream.compiled_step.kernel is not None
    masks = torch.cat([masks, stream(video[:, 2:])], 1)
    assert compute_agreement(masks, stream.model(video)[0] > 0) >= 0.999
    assert compute_agreement(masks, GMM()(video)[0] > 0) < 0.99
    assert not worker_runs


def test_a_tiny_input_starts_no_build(cache_directory):
    Stream(GMM())(VIDEO)
    assert not policy.jobs
