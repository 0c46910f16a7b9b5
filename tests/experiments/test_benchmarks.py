"""The benchmarks run and report correctly. A fake clock replaces their timings."""

import csv
import sys
from types import SimpleNamespace

import av
import pytest
import torch

from experiments import benchmark, mask_channel, matrix, segment_speed, speed, timing
from torchbgs import Stream
from torchbgs.io.scene import demo_scene
from torchbgs.io.video import open_video


@pytest.fixture
def run_benchmark(tmp_path, monkeypatch):
    with av.open(tmp_path / "scene.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        for frame, _ in demo_scene(24, 48, 64):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(frame.permute(1, 2, 0).contiguous().numpy()))
            )
        container.mux(stream.encode())

    def run_benchmark(benchmark, *settings):
        monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "scene.mp4"), "--out", str(tmp_path), *settings])
        benchmark.main()
        with next(tmp_path.glob("*.csv")).open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    threads = torch.get_num_threads()
    yield run_benchmark
    torch.set_num_threads(threads)


def use_fake_clock(monkeypatch, benchmark, get_milliseconds):
    """Run the benchmark's calls, but report `get_milliseconds(call)` for each."""

    def measure_milliseconds(call, inputs, device="cpu"):
        timing.measure_milliseconds(call, inputs, device)
        return get_milliseconds(call)

    monkeypatch.setattr(benchmark, "measure_milliseconds", measure_milliseconds)


def test_measure_milliseconds_returns_the_mean_per_input(monkeypatch):
    durations = []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: 100 + sum(durations)))
    assert timing.measure_milliseconds(durations.append, [0.001, 0.002, 0.006]) == pytest.approx(3)


def test_speed_is_the_peer_time_over_the_time_per_stream(run_benchmark, monkeypatch):
    use_fake_clock(monkeypatch, speed, lambda call: 4.0 if isinstance(call, Stream) else 10.0)
    settings = ["sizes=[64x48]", "colour=[true]", "threads=[1]", "frames=20", "warm_up=10"]
    rows = run_benchmark(speed, *settings, "batch=2", "compile=false")
    columns = ("Method", "Against", "ms a frame", "Frames a second", "Speed")
    assert [[row[column] for column in columns] for row in rows] == [
        ["MOG2", "MOG2", "10.0", "100", "1.0"],
        ["gmm", "MOG2", "2.0", "500", "5.0"],
    ]


def test_matrix_reports_nanoseconds_per_pixel_within_the_state_budget(run_benchmark, monkeypatch):
    use_fake_clock(monkeypatch, matrix, lambda call: 3.072)
    settings = ["models=[gmm]", "interfaces=[eager,backward,torchscript]", "batches=[1]", "seconds=0"]
    (row,) = run_benchmark(matrix, *settings, "sizes=[64x48,640x384]", "state_budget_mb.eager=1")
    assert row["Size"] == "'64x48"
    assert [float(row[name]) for name in ("eager", "backward", "torchscript")] == pytest.approx([1000] * 3)


def test_matrix_rejects_an_unknown_interface(run_benchmark):
    with pytest.raises(ValueError, match=r"interfaces must be among .* got \['steam'\]"):
        run_benchmark(matrix, "interfaces=[steam]")


@pytest.mark.parametrize("b_frames", [False, True])
def test_a_looped_video_has_the_requested_frames(run_benchmark, tmp_path, b_frames):
    segment_speed.write_looped_video(tmp_path / "scene.mp4", tmp_path / "looped.mp4", 61, "32x24", b_frames)
    frames = list(open_video(tmp_path / "looped.mp4").iterate_frames())
    assert [frame.time for frame in frames] == pytest.approx([index / 25 for index in range(61)])
    assert torch.equal(frames[24].load(), frames[0].load())
    assert (frames[60].load().float() - frames[12].load()).abs().mean() < 4


def test_benchmark_reports_ratios_beside_their_targets(run_benchmark, monkeypatch, capsys, tmp_path):
    def get_step_rows(video, config):
        for size, milliseconds in [("1920x1080", 10.0), ("3840x2160", 60.0)]:
            case = {"Size": size, "Threads": 1, "Against": "MOG2"}
            yield case | {"Method": "gmm", "ms a frame": milliseconds, "Speed": 35 / milliseconds}

    def get_interface_rows(video, config):
        assert set(config.interfaces) <= set(matrix.INTERFACES)
        yield {"Model": "gmm", "Size": "64x48", **dict.fromkeys(config.interfaces, 2.0), "transform": 4.0}

    monkeypatch.setattr(speed, "measure_suite", get_step_rows)
    monkeypatch.setattr(matrix, "measure_matrix", get_interface_rows)
    monkeypatch.setattr(benchmark, "run_in_process", lambda measure, *args: list(measure(*args[:2])))
    run_benchmark(benchmark, "preset=quick", "sections=[steps,interfaces]", "steps.cases=[{}]")
    report = (tmp_path / "benchmark.md").read_text()
    assert report in capsys.readouterr().out and f"torch {torch.__version__}" in report
    lines = [" ".join(line.replace("|", " ").split()) for line in report.splitlines()]
    for ending in (
        "3.5000 at least 3 yes",
        "0.5833 at least 3 no",
        "1.5000 at most 1.3 no",
        "2.0000 at most 1.5 no",
    ):
        assert any(line.endswith(ending) for line in lines), ending


def test_mask_channel_marks_the_moving_discs_only():
    clips, moving_counts = mask_channel.generate_clips(24, torch.Generator().manual_seed(0))
    areas = (mask_channel.INPUTS["frame and GMM mask, estimate"](clips)[:, 3] > 0.5).sum((1, 2)).float()
    assert areas[moving_counts == 0].max() < 3
    assert 10 < areas[moving_counts == 1].mean() < areas[moving_counts == 3].mean()


def test_mask_channel_training_learns_a_separable_task():
    torch.manual_seed(0)
    labels = torch.arange(256) % 4
    images = torch.nn.functional.one_hot(labels).float()[:, :, None, None] + 0.1 * torch.randn(256, 4, 8, 8)
    assert mask_channel.measure_accuracy(images, labels, epochs=0) < 0.6
    assert mask_channel.measure_accuracy(images, labels, epochs=8) > 0.95


def test_mask_channel_summarizes_the_seeds_of_each_input(monkeypatch):
    accuracies = {3: iter([0.2, 0.4]), 6: iter([0.7, 0.5]), 4: iter([0.8, 1.0] * 4)}  # by channel count
    monkeypatch.setattr(
        mask_channel, "measure_accuracy", lambda images, *_: next(accuracies[images.shape[1]])
    )
    rows = mask_channel.main(["--clips", "4", "--seeds", "2"])
    assert [row["Input"] for row in rows] == list(mask_channel.INPUTS)
    summaries = [row[column] for row in rows for column in ("Lowest", "Accuracy", "Highest")]
    assert summaries == pytest.approx([0.2, 0.3, 0.4, 0.5, 0.6, 0.7, *[0.8, 0.9, 1.0] * 4])
