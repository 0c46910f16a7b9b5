import json
import re
import shutil

import pytest

import torchbgs
from tests.event_fixtures import create_crossings, run_pipeline, write_recording
from tests.video_fixtures import read_lines


@pytest.fixture
def video(tmp_path):
    return write_recording(tmp_path / "a.mp4", create_crossings(45, [5, 30]))


def read_outputs(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"clips": True}, {"clips": True, "event_gap": 3, "pre_roll": 0}),
        ({"event_gap": 3}, {"clips": True, "track_max_distance": 0.1}),
        ({"events": False, "tracks": False}, {}),
        ({"clips": True}, {"events": False}),
    ],
)
def test_recomputed_result_equals_a_new_run_and_needs_no_model(video, tmp_path, monkeypatch, before, after):
    run_pipeline(video, tmp_path / "expected", **after)
    run_pipeline(video, tmp_path / "actual", **before)
    monkeypatch.delattr(torchbgs.Stream, "forward")
    assert [run_pipeline(video, tmp_path / "actual", **after)[0].status for _ in range(2)] == [
        "recomputed",
        "skipped",
    ]
    assert read_outputs(tmp_path / "actual") == read_outputs(tmp_path / "expected")


@pytest.mark.parametrize("name", ["report.html", "clips/0002.mp4", "thumbnails", "tracks.csv"])
def test_deleted_output_is_restored_from_the_detections(video, tmp_path, name):
    run_pipeline(video, tmp_path, clips=True)
    expected = read_outputs(tmp_path / "a")
    shutil.move(tmp_path / "a" / name, tmp_path / "removed")
    assert run_pipeline(video, tmp_path, clips=True)[0].status == "recomputed"
    assert read_outputs(tmp_path / "a") == expected


@pytest.mark.parametrize(("kept_length", "message"), [(0, "0 lines for 45 frames"), (500, "is not JSON")])
def test_damaged_detections_leave_the_result_unchanged(video, tmp_path, kept_length, message):
    run_pipeline(video, tmp_path)
    path = tmp_path / "a/detections.jsonl"
    path.write_bytes(path.read_bytes()[:kept_length])
    expected = read_outputs(tmp_path / "a")
    with pytest.raises(ValueError, match=message):
        run_pipeline(video, tmp_path, event_gap=3)
    assert read_outputs(tmp_path / "a") == expected


def test_result_without_detections_is_not_replaced(video, tmp_path):
    run_pipeline(video, tmp_path, detections=False)
    with pytest.raises(FileExistsError, match=r"different settings \(event_gap\)"):
        run_pipeline(video, tmp_path, detections=False, event_gap=3)


def test_new_track_ids_warn_of_the_overlay(video, tmp_path):
    run_pipeline(video, tmp_path, overlay=True)
    with pytest.warns(UserWarning, match="earlier track ids"):
        run_pipeline(video, tmp_path, overlay=True, track_gap=5)


def test_result_of_release_0_1_gains_events_and_keeps_the_users_files(video, tmp_path):
    run_pipeline(video, tmp_path, events=False, tracks=False)
    directory = tmp_path / "a"
    record = json.loads((directory / "run.json").read_text())
    del (
        record["events"],
        record["settings"]["tracks"],
        record["settings"]["clips"],
        record["settings"]["scan"],
    )
    (directory / "run.json").write_text(json.dumps(record))
    lines = read_lines(directory / "detections.jsonl")
    released = [{key: line[key] for key in ("frame", "time", "boxes", "areas")} for line in lines]
    (directory / "detections.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in released))
    (directory / "events.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"events\.csv, which is not a result"):
        run_pipeline(video, tmp_path)
    (directory / "events.csv").rename(directory / "mine.csv")
    (summary,) = run_pipeline(video, tmp_path)
    assert (summary.status, summary.event_count) == ("recomputed", 2)
    assert (directory / "mine.csv").read_text() == "mine"


def run_causal_pipeline(*arguments, **settings):
    """Omit the background estimate, which takes most of a run's time."""
    return run_pipeline(*arguments, initialization="first_frame", **settings)


@pytest.mark.parametrize("settings", [{"clips": True, "event_gap": 3}, {}, {"overwrite": True}])
def test_renamed_clip_is_kept(video, tmp_path, settings):
    run_causal_pipeline(video, tmp_path, clips=True)
    clip_path = (tmp_path / "a/clips/0001.mp4").rename(tmp_path / "a/clips/20270107.mp4")
    for _ in range(2):
        run_causal_pipeline(video, tmp_path, **settings)
    assert clip_path.exists() and not (tmp_path / "a/clips/0002.mp4").exists()


@pytest.mark.parametrize("deleted_name", ["report.html", "detections.jsonl"])
def test_edited_tables_are_kept(video, tmp_path, deleted_name):
    run_causal_pipeline(video, tmp_path)
    directory = tmp_path / "a"
    for stem in ("events", "tracks"):
        (directory / f"{stem}.csv").write_text("annotated")
    (directory / deleted_name).unlink()
    with pytest.warns(UserWarning, match="was edited"):
        run_causal_pipeline(video, tmp_path)
        run_causal_pipeline(video, tmp_path, track_gap=2)
    edited = {path.name: path.read_text() for path in directory.glob("*edited*")}
    assert edited == {"events-edited-1.csv": "annotated", "tracks-edited-1.csv": "annotated"}


def test_index_lists_earlier_inputs_and_current_counts(video, tmp_path):
    copies = [shutil.copy(video, tmp_path / name) for name in ("b.mp4", "c.mp4")]
    run_causal_pipeline([video, copies[0]], tmp_path / "out")
    run_causal_pipeline(copies, tmp_path / "out")
    run_causal_pipeline(video, tmp_path / "out", event_gap=3)
    rows = re.findall(r">(\w)</a></td>\s*<td>(\d)", (tmp_path / "out/report.html").read_text())
    assert rows == [("a", "1"), ("b", "2"), ("c", "2")]


def test_result_of_release_0_1_is_not_recorded_as_estimated(video, tmp_path):
    run_pipeline(video, tmp_path, initialization="first_frame")
    path = tmp_path / "a/run.json"
    record = json.loads(path.read_text())
    del record["settings"]["initialization"]
    path.write_text(json.dumps(record))
    assert run_pipeline(video, tmp_path, event_gap=3)[0].status == "recomputed"
    assert "initialization" not in json.loads(path.read_text())["settings"]
    assert run_pipeline(video, tmp_path, event_gap=3, initialization="first_frame")[0].status == "skipped"
