import json
from pathlib import Path

import numpy as np
import pytest
import torch

import torchbgs
from tests.event_fixtures import create_crossings, decode_video, run_pipeline, write_recording
from tests.video_fixtures import read_lines, truncate_file, write_frames, write_video
from torchbgs.cli.config import compose_config
from torchbgs.cli.segment import create_options
from torchbgs.io.source import Source
from torchbgs.io.video import open_video
from torchbgs.pipeline import SegmentOptions, iterate_results
from torchbgs.pipeline.scan import IdleGate, resolve_scan

FRAMES = create_crossings(40, [15])


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def parts():
    """Two consecutive files. The crossing spans both."""
    return [
        write_recording(Path("camera", name), frames, audio_codec="aac")
        for name, frames in [("part9.mp4", FRAMES[:20]), ("part10.mp4", FRAMES[20:])]
    ]


def test_each_video_of_a_directory_gets_results(parts):
    Path("camera/notes.txt").touch()
    summaries = run_pipeline(["camera", parts[0]], "out")
    assert [(item.input_path, item.output_directory.name) for item in summaries] == [
        (path, path.stem) for path in parts
    ]
    assert 'href="./part10/report.html"' in Path("out/report.html").read_text()
    Path("out/report.html").write_text("mine")
    assert [item.status for item in run_pipeline("camera", "out")] == ["skipped"] * 2
    assert Path("out/report.html").read_text() == "mine"


@pytest.mark.parametrize("name", ["camera", "part9"])
def test_joined_files_share_the_background_the_event_and_the_clip(parts, name):
    inputs = "camera" if name == "camera" else parts
    (summary,) = run_pipeline(inputs, "out", join=True, clips=True, initialization="first_frame")
    assert summary.output_directory == Path("out", name)
    lines = read_lines(summary.output_directory / "detections.jsonl")
    assert [(line["frame"], line["time"]) for line in lines] == [(index, index / 10) for index in range(40)]
    assert (lines[20]["file"], lines[20]["ids"], lines[19]["ids"]) == ("part10.mp4", [1], [1])
    (event,) = read_lines(summary.output_directory / "events.jsonl")
    assert (event["start_frame"], event["end_frame"], event["file"]) == (15, 24, "part9.mp4")
    expected = np.concatenate(list(map(decode_video, parts)))
    np.testing.assert_array_equal(decode_video(summary.output_directory / event["clip"])[:35], expected[:35])


def test_start_inside_a_later_file(parts):
    results = iterate_results("camera", torchbgs.GMM(), SegmentOptions(start="00:03.5", compile=False))
    assert [result.index for result in results] == list(range(35, 40))


def test_damaged_file_does_not_stop_a_joined_stream(parts):
    truncate_file(parts[0])
    with pytest.raises(ValueError, match=r"part9\.mp4: read 0 frames"):
        run_pipeline("camera", "out", join=True)
    assert len(read_lines(Path("out/camera/detections.jsonl"))) == 20


def test_files_of_different_sizes_are_not_joined(parts):
    write_recording(parts[1], FRAMES[:5, :32])
    with pytest.raises(ValueError, match=r"part10\.mp4 differs"):
        run_pipeline("camera", "out", join=True)


def test_cdnet_directories_keep_the_names_of_their_videos():
    inputs = [
        write_frames(Path("cdnet/baseline", name, "input"), FRAMES[:2]) for name in ("highway", "office")
    ]
    assert [item.output_directory.name for item in run_pipeline(inputs, "out")] == ["highway", "office"]


def test_times_may_be_timecodes():
    options = create_options(compose_config("segment", ["start=00:00:05", "end=1:02:03.5", "pre_roll=1:00"]))
    assert (options.start, options.end, options.pre_roll) == (5, 3723.5, 60)


@pytest.mark.parametrize(
    ("settings", "pixel_count", "expected"),
    [
        ({}, 1920 * 1080, (True, 8, 6)),
        ({}, 1024 * 768, (False, 1, 1)),
        ({"masks": True}, 1920 * 1080, (False, 1, 1)),
        ({"scan": False}, 1920 * 1080, (False, 1, 1)),
        ({"downscale": 2}, 1920 * 1080, (False, 1, 2)),
        ({"scan": True, "stride": 2}, 640 * 360, (True, 2, 2)),
    ],
)
def test_only_large_video_without_pixel_outputs_is_scanned(settings, pixel_count, expected):
    source = Source(iter, None, 30, pixel_count, is_video=True)
    options = resolve_scan(source, SegmentOptions(**{"masks": False, "overlay": False} | settings))
    assert (options.scan, options.stride, options.downscale) == expected


@pytest.mark.parametrize(("name", "start"), [("a.mp4", 0), ("a.mkv", 0), ("a.mp4", 3.5)])
def test_reference_frames_keep_their_indices_times_and_pixels(name, start):
    source = open_video(write_recording(Path(name), FRAMES), start=start)
    expected = {frame.index: (frame.time, frame.load().tolist()) for frame in source.iterate_frames()}
    actual = {frame.index: (frame.time, frame.load().tolist()) for frame in source.iterate_reference_frames()}
    assert 0 < len(actual) < len(expected) and actual.items() <= expected.items()


@pytest.mark.parametrize("rotation", [0, 90])
def test_scan_gives_the_sources_coordinates(rotation):
    video = write_video(
        Path("a.mp4"), FRAMES.repeat(2, 1).repeat(2, 2), "libx264", "yuv420p", rotation=rotation, fps=10
    )
    run_pipeline(video, "full", min_area=200)
    (summary,) = run_pipeline(video, "scan", scan=True, downscale=4, min_area=200)
    full, scanned = (read_lines(Path(name, "a/detections.jsonl")) for name in ("full", "scan"))
    assert summary.event_count == 1 and len(scanned) <= 20
    for line in scanned:
        np.testing.assert_allclose(line["boxes"], full[line["frame"]]["boxes"], atol=8)
    assert json.loads(Path("scan/a/run.json").read_text())["scan"] == {"stride": 2, "downscale": 4}


def test_scan_skips_the_model_only_while_nothing_changes():
    levels = [50, 51, 52, 53, 54, 55, 70, 200, 200, 201, 50, 49]
    segmented = []
    gate = IdleGate(lambda frame: segmented.append(int(frame)) or frame > 100)
    masks = [bool(gate(torch.tensor([[[level]]], dtype=torch.uint8))) for level in levels]
    assert masks == [level > 100 for level in levels]
    assert segmented == [50, 54, 70, 200, 200, 201, 50]
