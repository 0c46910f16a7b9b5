import json
import signal
from itertools import count
from pathlib import Path

import pytest

import torchbgs
from tests.dataset_fixtures import write_sequence
from tests.video_fixtures import create_moving_square, read_lines, read_masks, read_source, write_frames
from torchbgs.cli.main import main
from torchbgs.io.datasets import find_videos
from torchbgs.io.video import open_video
from torchbgs.lightning import evaluate


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sequence(tmp_path / "video", contrast=100)


def send_sigterm_at(monkeypatch, frame_index):
    forward, indices = torchbgs.Stream.forward, count()

    def forward_with_signal(stream, frame):
        if next(indices) == frame_index:
            assert callable(signal.getsignal(signal.SIGTERM)), "SIGTERM would kill the test process"
            signal.raise_signal(signal.SIGTERM)
        return forward(stream, frame)

    monkeypatch.setattr(torchbgs.Stream, "forward", forward_with_signal)


def test_segment_closes_its_open_event_and_overlay(monkeypatch):
    write_frames(Path("square"), create_moving_square())
    send_sigterm_at(monkeypatch, 10)
    assert main(["segment", "square", "--out", "out", "model=gmm", "clips=true", "compile=false"]) == 143
    output = Path("out/square")
    assert len(read_masks(output)) == len(read_source(open_video(output / "overlay.mp4"))) == 10
    (event,) = read_lines(output / "events.jsonl")
    assert (event["start_frame"], event["end_frame"]) == (4, 9)
    assert len(read_source(open_video(output / event["clip"]))) == 12
    assert event["clip"] in (output / "report.html").read_text()
    assert json.loads((output / "run.json").read_text())["status"] == "unfinished"
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.parametrize(
    ("command", "frame_index"),
    [
        ("evaluate model=gmm", 5),
        ("evaluate -m model=gmm model.history=5,9", 17),
        ("fit model=fwfc rounds=1 epochs=1", 5),
    ],
)
def test_command_exits_with_143_and_can_be_rerun(monkeypatch, command, frame_index):
    name, *settings = command.split()
    arguments = [name, "video", "--out", "out", *settings, "compile=false"]
    send_sigterm_at(monkeypatch, frame_index)
    assert main(arguments) == 143
    assert not list(Path("out").glob("*.csv"))
    assert main(arguments) == 0
    assert list(Path("out").glob("*.csv"))


@pytest.mark.parametrize("frame_index", [5, 11])
def test_library_call_raises_instead_of_exiting_with_0(monkeypatch, frame_index):
    send_sigterm_at(monkeypatch, frame_index)
    with pytest.raises(KeyboardInterrupt):
        evaluate(torchbgs.GMM(), find_videos("video"), compile=False)
