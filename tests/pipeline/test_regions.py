from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.event_fixtures import create_crossings, decode_video, read_csv, run_pipeline, write_recording
from tests.video_fixtures import read_lines, read_masks, write_video
from torchbgs.cli.main import main
from torchbgs.pipeline.regions import parse_regions

FRAMES = np.maximum(create_crossings(45, [5], top=4), create_crossings(45, [30], top=30))


@pytest.fixture(autouse=True)
def video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_video(tmp_path / "a.mkv", FRAMES, fps=10)


def run_segment(*arguments):
    return main(["segment", "a.mkv", "--out", "out", "model=gmm", "compile=false", *arguments])


def test_rectangle_and_polygon_cover_the_expected_pixels():
    rectangle, triangle = parse_regions(["2,1,5,3", "a=b = 0,0 7,0 0,7"])
    y, x = np.mgrid[:8, :10]
    np.testing.assert_array_equal(rectangle.rasterize((8, 10)), (x >= 2) & (x < 7) & (y >= 1) & (y < 4))
    np.testing.assert_array_equal(triangle.rasterize((8, 10)), x + y <= 7)
    assert (rectangle.name, triangle.name) == ("region-1", "a=b ")


@pytest.mark.parametrize(
    "text", ["1,2,3", "1,2,0,4", "1,2,3,4,5", "0.1,0.1,0.5,0.5", "gate", "0,0,1,999999999"]
)
def test_malformed_region_is_quoted(text):
    with pytest.raises(ValueError, match=f"got '{text}'"):
        parse_regions([text])


def test_each_region_has_its_events_and_its_name_stays_text():
    name = '=1+1,"${x}" <b>é'
    assert (
        run_segment("--roi", f"{name}=0,0,96,20", "--roi", "0,24,95,24,95,47,0,47", "--roi", "left=0,0,40,48")
        == 0
    )
    events = {
        (line["region"], line["start_frame"], line["end_frame"])
        for line in read_lines(Path("out/a/events.jsonl"))
    }
    assert events == {(name, 5, 14), ("region-2", 30, 39), ("left", 5, 9), ("left", 30, 34)}
    assert f"'{name}" in [row["region"] for row in read_csv(Path("out/a/events.csv"))]


def test_excluded_pixels_give_no_mask_and_no_event():
    assert run_segment("--exclude", "0,0,96,20") == 0
    assert not read_masks(Path("out/a"))[:, :20].any()
    assert [line["start_frame"] for line in read_lines(Path("out/a/events.jsonl"))] == [30]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--roi gate=631,532,210,127", "'gate' lies outside the 96x48"), ("--exclude 0,0,96,48", "no pixel")],
)
def test_unusable_region_is_refused_before_any_output(capsys, arguments, message):
    assert run_segment(*arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_overlay_shows_regions_time_and_ids():
    frames = np.pad(create_crossings(20, [5]), ((0, 0), (0, 48), (0, 32), (0, 0)), "edge")
    source = write_recording(Path("b.mp4"), frames)
    run_pipeline(source, "with", overlay=True, regions=["0,2,120,70"])
    run_pipeline(source, "without", overlay=True, tracks=False)
    marked, plain = (
        decode_video(Path(name, "b/overlay.mp4"))[..., 1].astype(int) for name in ("with", "without")
    )
    outline, time_label, id_label = np.s_[0, 71, 10:110], np.s_[84:, :60], np.s_[13, 8:19, 68:78]
    assert marked[outline].min() > 180 and plain[outline].max() < 100
    assert np.abs(plain[0][time_label] - plain[19][time_label]).max() > 100
    assert np.ptp(marked[id_label]) > 120 and np.ptp(plain[id_label]) < 50


def test_grid_shows_the_frame_at_its_size_and_replaces_nothing(capsys):
    arguments = ["grid", "a.mkv", "--out", "grid.png", "start=00:00:01", "--roi", "60,30,20,10"]
    assert main(arguments) == 0
    image = np.array(Image.open("grid.png"))
    assert image.shape == (48, 96, 3)
    assert image[14, 46].tolist() == [230] * 3 and image[40, 40].tolist() == [70] * 3
    assert image[40, 50].min() > 150 and image[30, 70].tolist() == [255, 255, 0]
    assert main(arguments) == 1
    assert "already exists" in capsys.readouterr().err
    assert main([*arguments, "--overwrite"]) == 0
