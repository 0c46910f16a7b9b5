import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

import torchbgs
from tests.video_fixtures import create_moving_square, read_lines, read_masks, write_video
from torchbgs.cli.config import compose_config
from torchbgs.cli.main import main
from torchbgs.cli.segment import create_options
from torchbgs.pipeline import Event, EventDetector, SegmentOptions, iterate_results, segment_videos
from torchbgs.pipeline.runner import create_stream

FRAMES = create_moving_square()
OPTIONS = SegmentOptions(compile=False)


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "a.mkv", FRAMES)


def test_defaults_equal_those_of_the_command_line():
    assert asdict(create_options(compose_config("segment"))) == asdict(SegmentOptions())


def test_segment_videos_writes_the_same_files_as_the_command_line(video, tmp_path):
    arguments = ["model=gmm", "compile=false", "events=true", "stride=2"]
    assert main(["segment", str(video), "--out", str(tmp_path / "command"), *arguments]) == 0
    options = replace(OPTIONS, events=True, stride=2)
    (summary,) = segment_videos(video, tmp_path / "library", torchbgs.GMM(), options)
    assert (summary.status, summary.frame_count) == ("finished", 6)
    expected, actual = (
        {path.name: path.read_bytes() for path in directory.rglob("*.*") if path.name != "run.json"}
        for directory in (tmp_path / "command/a", summary.output_directory)
    )
    assert len(actual) == 14 and actual == expected


def test_iterate_results_matches_the_files_and_writes_nothing(video, tmp_path):
    options = replace(OPTIONS, downscale=2, start=0.08, events=True)
    results = list(iterate_results(video, torchbgs.GMM(), options))
    assert list(tmp_path.iterdir()) == [video]
    segment_videos([video], tmp_path, torchbgs.GMM(), options)
    np.testing.assert_array_equal(
        torch.cat([result.mask for result in results]), read_masks(tmp_path / "a") > 0
    )
    np.testing.assert_array_equal(results[0].pixels.permute(1, 2, 0), FRAMES[2])
    lines = read_lines(tmp_path / "a/detections.jsonl")
    assert [{key: line[key] for key in ("frame", "time", "boxes", "areas")} for line in lines] == [
        {"frame": item.index, "time": item.time, "boxes": item.boxes.tolist(), "areas": item.areas.tolist()}
        for item in results
    ]
    detector = EventDetector(results[0].size, options)
    assert not any(detector.update(result.detections) for result in results)
    (event,) = detector.flush()
    assert isinstance(event, Event) and event.start_frame == 4
    (line,) = read_lines(tmp_path / "a/events.jsonl")
    assert asdict(event).items() <= line.items()


def test_rerun_is_skipped_only_for_an_identical_model(video, tmp_path):
    segment_videos(video, tmp_path, torchbgs.FWFC(), OPTIONS)
    (summary,) = segment_videos(video, tmp_path, torchbgs.FWFC(), OPTIONS)
    assert (summary.status, summary.frame_count) == ("skipped", 12)
    tuned = torchbgs.FWFC()
    tuned.get_buffer(tuned.tunable()[0]).add_(1)
    for model in (tuned, torchbgs.FWFC.paper(), torchbgs.GMM()):
        with pytest.raises(FileExistsError, match="different settings"):
            segment_videos(video, tmp_path, model, OPTIONS)


def test_errors_propagate_unless_there_is_a_handler(video, tmp_path):
    inputs, errors = [tmp_path / "missing.mp4", video], []
    with pytest.raises(FileNotFoundError):
        segment_videos(inputs, tmp_path, torchbgs.GMM(), OPTIONS)
    summaries = segment_videos(
        inputs,
        tmp_path,
        torchbgs.GMM(),
        OPTIONS,
        on_error=lambda error, path: errors.append((type(error), path)),
    )
    assert [summary.status for summary in summaries] == ["failed", "finished"]
    assert errors == [(FileNotFoundError, inputs[0])]
    assert json.loads((tmp_path / "a/run.json").read_text())["status"] == "finished"


@pytest.mark.parametrize("compile", [None, True, False])
def test_compile_reaches_the_stream_unchanged(compile):
    assert create_stream(torchbgs.GMM(), SegmentOptions(compile=compile)).compiles is compile
