import json
import resource
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import torchbgs
from tests.video_fixtures import (
    create_moving_square,
    read_lines,
    read_masks,
    read_source,
    truncate_file,
    write_frames,
    write_video,
)
from torchbgs.cli.main import main
from torchbgs.io.video import open_video
from torchbgs.pipeline.output_directory import lock_output_directory

FRAMES = create_moving_square()
OUTPUT = Path("out/a")


@pytest.fixture(autouse=True)
def video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_video(tmp_path / "a.mkv", FRAMES)


def run_segment(*arguments, inputs=("a.mkv",), out="out"):
    """Causal, so that a plain `Stream` gives the expected masks."""
    settings = ["model=gmm", "compile=false", "initialization=first_frame"]
    return main(["segment", *map(str, inputs), "--out", out, *settings, *arguments])


def compute_expected_masks(frames):
    stream = torchbgs.Stream(torchbgs.GMM(), compile=False)
    pixels = torch.from_numpy(frames.reshape(*frames.shape[:3], -1).copy()).permute(0, 3, 1, 2)
    return stream(pixels[None])[0, :, 0].byte().numpy() * 255


def read_status(directory=OUTPUT):
    return json.loads((directory / "run.json").read_text())["status"]


def test_default_outputs():
    assert run_segment() == 0
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(FRAMES))
    lines = read_lines(OUTPUT / "detections.jsonl")
    assert len(lines) == len(read_source(open_video(OUTPUT / "overlay.mp4", 25))) == 12
    square = {"boxes": [[12, 8, 20, 16]], "areas": [64], "centroids": [[16, 12]], "ids": [1]}
    assert lines[4] == {"frame": 4, "time": 0.16, **square}
    assert [line["start_frame"] for line in read_lines(OUTPUT / "events.jsonl")] == [4]
    assert read_status() == "finished"


@pytest.mark.parametrize("setting", ["initialization=estimate", "background=clean.png"])
def test_an_object_in_the_first_frame_is_found(setting):
    Image.fromarray(FRAMES[0]).save("clean.png")
    assert run_segment(setting, inputs=[write_video(Path("a.mkv"), FRAMES[4:])]) == 0
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(FRAMES)[4:])
    assert read_masks(OUTPUT)[0].any()


def test_a_background_of_another_size_is_refused(capsys):
    Image.fromarray(FRAMES[0, 1:]).save("clean.png")
    assert run_segment("background=clean.png") == 1
    assert "background=clean.png must have the frames' size" in capsys.readouterr().err


def test_outputs_can_be_toggled():
    disabled = [f"{key}=false" for key in ("masks", "overlay", "detections", "events", "tracks")]
    assert run_segment(*disabled, "background=true") == 0
    assert sorted(path.name for path in OUTPUT.iterdir()) == ["background.png", "run.json"]
    np.testing.assert_array_equal(np.array(Image.open(OUTPUT / "background.png"))[16:], FRAMES[0, 16:])


def test_span_and_stride_keep_source_indices_and_times():
    assert run_segment("start=0.08", "end=0.4", "stride=3") == 0
    lines = read_lines(OUTPUT / "detections.jsonl")
    assert [(line["frame"], line["time"]) for line in lines] == [(2, 0.08), (5, 0.2), (8, 0.32)]
    assert sorted(int(path.stem) for path in (OUTPUT / "masks").iterdir()) == [2, 5, 8]
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(FRAMES[2:10:3]))


@pytest.mark.parametrize("frames", [FRAMES, FRAMES[..., 0].astype(np.uint16) * 257])
def test_downscale_keeps_the_sources_coordinates(frames):
    assert run_segment("downscale=2", "background=true", inputs=[write_frames(Path("a"), frames)]) == 0
    assert read_masks(OUTPUT).shape == (12, 32, 48)
    assert Image.open(OUTPUT / "background.png").size == (48, 32)
    assert read_lines(OUTPUT / "detections.jsonl")[4]["boxes"][0] == pytest.approx([12, 8, 20, 16], abs=2)


def test_region_of_interest_and_minimum_area(capsys):
    roi = np.zeros((32, 48), np.uint8)
    roi[:, :18] = 255
    Image.fromarray(roi).save("zone [é], 1.png")
    assert run_segment("--roi", "zone [é], 1.png", "min_area=30") == 0
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(FRAMES) & roi)
    assert [line["areas"] for line in read_lines(OUTPUT / "detections.jsonl")[4:6]] == [[48], []]
    Image.fromarray(roi[1:]).save("short.png")
    assert run_segment("roi=short.png", out="other") == 1
    assert "48x31, the frames 48x32" in capsys.readouterr().err


def test_resumed_run_equals_continuous_run():
    assert run_segment("end=0.24", "save_stream=true", out="first") == 0
    assert run_segment("start=0.24", "--resume", "first/a/stream.safetensors") == 0
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(FRAMES)[6:])


def test_resumed_stream_size_mismatch_is_reported(capsys):
    assert run_segment("save_stream=true", "downscale=2", out="first") == 0
    assert torchbgs.Stream.load("first/a/stream.safetensors").compiles is False
    assert run_segment("--resume", "first/a/stream.safetensors") == 1
    assert "24x16 colour, and these frames are 48x32 colour" in capsys.readouterr().err
    assert not OUTPUT.exists()


def test_12_bits_by_option(capsys):
    directory = write_frames(Path("a"), FRAMES[..., 0].astype(np.uint16) * 16)
    assert run_segment("bit_depth=12", inputs=[directory]) == 0
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(FRAMES[..., 0]))
    assert run_segment("bit_depth=10", inputs=[directory], out="low") == 1
    assert run_segment(inputs=[directory], out="unset") == 0
    assert "bit_depth=12" in capsys.readouterr().err


def test_grey_equals_pillows():
    assert run_segment("grey=true") == 0
    grey = np.stack([np.array(Image.fromarray(frame).convert("L")) for frame in FRAMES])
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(grey))


def test_special_and_duplicate_names():
    stems = ["x=1, [é]: 2", "2024_01_02", "100%d", "a", "a", "A", "a-2", "..", "caf\udce9"]
    inputs = [
        write_video(Path(f"{n}/{stem}.mkv").absolute(), FRAMES[: n + 2]) for n, stem in enumerate(stems)
    ]
    assert run_segment(inputs=inputs, out="o:u,t") == 0
    names = [*stems[:4], "a-3", "A-4", "a-2", "video", "caf\udce9"]
    assert [len(read_masks(Path("o:u,t", name))) for name in names] == list(range(2, 11))


def test_damaged_inputs_are_reported_and_others_finish(capsys):
    Path("empty.mp4").touch()
    truncated = truncate_file(write_video(Path("cut.mkv"), FRAMES))
    assert run_segment(inputs=[truncated, "empty.mp4", "a.mkv"]) == 1
    errors = capsys.readouterr().err
    assert f"cut.mkv: read {len(read_masks(Path('out/cut')))} of 12 frames" in errors
    assert "empty.mp4: read 0 frames" in errors
    assert (read_status(Path("out/cut")), read_status()) == ("unfinished", "finished")

    assert run_segment(inputs=[write_video(Path("cut.mkv"), FRAMES), "a.mkv"]) == 0
    assert "out/a: skipped" in capsys.readouterr().out
    assert read_status(Path("out/cut")) == "finished"


def test_frame_size_change_is_reported(capsys):
    parts = [
        write_video(Path("part.h264"), FRAMES[:, :rows], "libx264", "yuv420p").read_bytes()
        for rows in (32, 16)
    ]
    Path("a.h264").write_bytes(b"".join(parts))
    assert run_segment(inputs=["a.h264"]) == 1
    assert "48x32 colour to 48x16 colour at frame 12" in capsys.readouterr().err
    assert run_segment("start=0.48", inputs=["a.h264"], out="rest") == 0
    assert read_masks(Path("rest/a")).shape == (12, 16, 48)


def test_results_are_replaced_only_with_overwrite():
    assert run_segment() == 0
    (OUTPUT / "masks/notes.txt").write_text("mine")
    assert run_segment("stride=2") == 1
    assert run_segment(inputs=[write_video(Path("other/a.mkv"), FRAMES[:5])]) == 1
    assert run_segment("--overwrite", "start=99") == 1
    assert (
        run_segment("--overwrite", inputs=[truncate_file(write_video(Path("other/a.mkv"), FRAMES), 0.01)])
        == 1
    )
    assert (len(list(OUTPUT.glob("masks/*.png"))), read_status()) == (12, "finished")

    assert run_segment("--overwrite", "stride=2", "overlay=false") == 0
    assert len(list(OUTPUT.glob("masks/*.png"))) == 6
    assert (OUTPUT / "masks/notes.txt").exists()
    assert not (OUTPUT / "overlay.mp4").exists()


def test_run_never_deletes_what_it_reads():
    assert run_segment("save_stream=true") == 0
    assert run_segment("--overwrite", "--resume", "out/a/stream.safetensors") == 1
    assert (OUTPUT / "stream.safetensors").exists()
    assert run_segment("--overwrite", inputs=[write_frames(Path("frames"), FRAMES)], out=".") == 1
    assert len(list(Path("frames").iterdir())) == 12


def test_locked_output_directory_is_rejected(capsys):
    with lock_output_directory(OUTPUT):
        assert run_segment("--overwrite") == 1
    assert "another run is writing" in capsys.readouterr().err
    assert not (OUTPUT / "masks").exists()


def test_unexpected_exception_does_not_stop_other_inputs(monkeypatch, capsys):
    monkeypatch.setattr("torchbgs.io.inputs.open_directory", lambda *_: 1 / 0)
    assert run_segment(inputs=[write_frames(Path("b"), FRAMES), "a.mkv"]) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert read_status() == "finished"


def test_ctrl_c_leaves_readable_results_and_a_rerun_finishes(monkeypatch):
    forward = torchbgs.Stream.forward

    def interrupted(stream, frame):
        if stream.state and stream.state["age"] == 7:
            raise KeyboardInterrupt
        return forward(stream, frame)

    with monkeypatch.context() as patch:
        patch.setattr(torchbgs.Stream, "forward", interrupted)
        assert run_segment() == 130
    overlay = read_source(open_video(OUTPUT / "overlay.mp4", 25))
    assert len(read_masks(OUTPUT)) == len(read_lines(OUTPUT / "detections.jsonl")) == len(overlay) == 7
    assert read_status() == "unfinished"
    assert run_segment() == 0
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(FRAMES))


@pytest.mark.parametrize("overlay", [True, False])
def test_full_disk_leaves_readable_results(capsys, overlay):
    write_video(Path("a.mkv"), np.concatenate([FRAMES] * 12))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (7000, limits[1]))
    try:
        assert run_segment(f"overlay={overlay}") == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in capsys.readouterr().err
    assert read_status() == "unfinished"
    assert 0 < len(read_lines(OUTPUT / "detections.jsonl")) <= len(read_masks(OUTPUT)) < 144
    if overlay:
        assert next(open_video(OUTPUT / "overlay.mp4", 25).iterate_frames()).load().shape == (3, 32, 48)


@pytest.mark.slow
def test_two_ranks_shard_the_inputs():
    inputs = [
        "a.mkv",
        write_video(Path("b.mkv"), FRAMES[::-1]),
        truncate_file(write_video(Path("c.mkv"), FRAMES)),
    ]
    assert run_segment("trainer=ddp", "trainer.accelerator=cpu", inputs=inputs) == 1
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(FRAMES))
    np.testing.assert_array_equal(read_masks(Path("out/b")), compute_expected_masks(FRAMES[::-1]))
    assert [read_status(Path("out", name)) for name in "abc"] == ["finished", "finished", "unfinished"]


@pytest.mark.parametrize("name", ["masks", "masks/00000003.png", "overlay.mp4", "detections.jsonl"])
def test_rerun_restores_deleted_outputs(name):
    assert run_segment() == 0
    (OUTPUT / name).rename("removed")
    assert run_segment() == 0
    assert (OUTPUT / name).exists() and len(read_masks(OUTPUT)) == 12


def test_directory_finished_by_release_0_1_is_recognized(capsys):
    assert run_segment() == 0
    record = json.loads((OUTPUT / "run.json").read_text())
    del record["value_range"]
    for key in ("value_range", "frame_order", "frame_pattern", "channel", "z_slice"):
        del record["settings"][key]
    record["settings"] |= {"fps": 25, "start": 0}
    (OUTPUT / "run.json").write_text(json.dumps(record))
    assert run_segment() == run_segment("fps=25") == 0
    assert capsys.readouterr().out.count("skipped") == 2
    assert run_segment("channel=1") == run_segment("fps=10") == run_segment("model.history=9") == 1
    assert "different settings (channel)" in capsys.readouterr().err


def test_frame_pattern_selects_a_camera(capsys):
    write_frames(write_frames(Path("a"), FRAMES[:3], "gate2_{:03d}.png"), FRAMES, "gate1_{:03d}.png")
    assert run_segment(inputs=["a"]) == 1
    assert "frame_pattern=, such as 'gate1_*'" in capsys.readouterr().err
    assert run_segment("frame_pattern=gate1_*", inputs=["a"]) == 0
    np.testing.assert_array_equal(read_masks(OUTPUT), compute_expected_masks(FRAMES))


@pytest.mark.parametrize(
    "allocate", [lambda: torch.empty(2**60, dtype=torch.uint8), lambda: np.empty(2**60, np.uint8)]
)
def test_memory_exhaustion_advises_downscale(monkeypatch, capsys, allocate):
    monkeypatch.setattr(torchbgs.GMM, "initial_state", lambda *_: allocate())
    assert run_segment() == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "out of memory" in line and "downscale=2" in line
