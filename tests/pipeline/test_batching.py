"""Inputs that share a step give the files of inputs that run alone."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.model_factories import are_states_equal
from tests.video_fixtures import create_moving_square, read_masks, truncate_file, write_video
from torchbgs import GMM, Stream, ViBe
from torchbgs.io import video as video_module
from torchbgs.pipeline import SegmentOptions, batching, iterate_results, segment_videos

OPTIONS = SegmentOptions(compile=False, overlay=False, background=True, save_stream=True)


@pytest.fixture
def videos(tmp_path):
    """Four lengths of one format, a grey video of that size, and a video of another size."""
    frames = create_moving_square()
    clips = [frames, frames[:6, ::-1], frames[:9, :, ::-1], frames[3:4], frames[..., 0], frames[:, :20]]
    return [
        write_video(tmp_path / f"{index}.mkv", clip, pixel_format="gray" if clip.ndim == 3 else "bgr0")
        for index, clip in enumerate(clips)
    ]


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of rows of each step."""
    sizes, upload_frames = [], batching.upload_frames
    monkeypatch.setattr(
        batching,
        "upload_frames",
        lambda frames, device: (sizes.append(len(frames)), upload_frames(frames, device))[1],
    )
    return sizes


def read_files(directory):
    paths = [path for path in directory.rglob("*.*") if path.suffix != ".safetensors"]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def read_status(directory):
    return json.loads((directory / "run.json").read_text())["status"]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (GMM(), {"regions": ["0,0,30,12"], "threshold": 1.0, "learning_rate": 2.0}),
        (ViBe(), {"initialization": "first_frame", "downscale": 2}),
    ],
)
def test_batched_results_equal_single_ones(model, settings, videos, tmp_path, batch_sizes):
    options = replace(OPTIONS, **settings)
    segment_videos(videos, tmp_path / "single", model, options)
    assert set(batch_sizes) == {1}
    summaries = segment_videos(videos, tmp_path / "batched", model, replace(options, batch_size=2))
    assert max(batch_sizes) == 2
    assert [summary.frame_count for summary in summaries] == [12, 6, 9, 1, 12, 12]
    assert read_masks(tmp_path / "batched/0").any()
    for video in videos:
        assert read_files(tmp_path / "batched" / video.stem) == read_files(tmp_path / "single" / video.stem)
        saved = [
            Stream.load(tmp_path / name / video.stem / "stream.safetensors") for name in ("single", "batched")
        ]
        assert are_states_equal(saved[0].state, saved[1].state)


def test_a_damaged_input_does_not_stop_its_batch(videos, tmp_path):
    truncate_file(videos[2])
    options = replace(OPTIONS, batch_size=3)
    summaries = segment_videos(videos[:3], tmp_path / "batched", GMM(), options, on_error=lambda *_: None)
    assert [summary.status for summary in summaries] == ["finished", "finished", "failed"]
    segment_videos(videos[0], tmp_path / "single", GMM(), OPTIONS)
    assert read_files(tmp_path / "batched/0") == read_files(tmp_path / "single/0")


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (torch.OutOfMemoryError(), MemoryError)],
)
def test_a_failed_step_leaves_each_input_unfinished_and_unlocked(error, expected_type, videos, tmp_path):
    class Failing(GMM):
        def step(self, frame, state, rate):
            if state["age"].max() > 10_002:
                raise error
            return super().step(frame, state, rate)

    options = replace(OPTIONS, batch_size=2, save_stream=False)
    with pytest.raises(expected_type):
        segment_videos(videos[:2], tmp_path, Failing(), options)
    for name in "01":
        assert (read_status(tmp_path / name), len(read_masks(tmp_path / name))) == ("unfinished", 3)
    segment_videos(videos[:2], tmp_path, GMM(), replace(options, overwrite=True))


@pytest.mark.parametrize(
    ("batch_size", "device", "pixel_count", "expected"),
    [(None, "cpu", 100, 1), (None, "cuda:1", 100, 8), (None, "cuda", 1920 * 1080, 4), (3, "cpu", 10**8, 3)],
)
def test_default_batch_size(batch_size, device, pixel_count, expected):
    assert batching.resolve_batch_size(batch_size, device, pixel_count) == expected


def test_a_scan_decodes_once_and_finds_the_same_objects(tmp_path, monkeypatch):
    frames = np.concatenate([create_moving_square()] * 14)
    video = write_video(tmp_path / "a.mp4", frames, "libx264", "yuv420p", fps=8)
    options = SegmentOptions(compile=False, masks=False, overlay=False, scan=True, downscale=2)
    expected = [result.detections.to_record() for result in iterate_results(video, GMM(), options)]
    decoders, decoder_class = [], video_module._Decoder
    monkeypatch.setattr(video_module, "_Decoder", lambda *args: (decoders.append(1), decoder_class(*args))[1])
    segment_videos(video, tmp_path, GMM(), replace(options, tracks=False))
    assert list(map(json.loads, (tmp_path / "a/detections.jsonl").read_text().splitlines())) == expected
    assert len(decoders) == 1 and any(line["boxes"] for line in expected)


def test_a_scan_reports_damage_within_the_estimates_window(tmp_path):
    video = truncate_file(write_video(tmp_path / "a.mkv", create_moving_square(), fps=8))
    with pytest.raises(ValueError, match="frames"):
        segment_videos(video, tmp_path, GMM(), replace(OPTIONS, scan=True))
    assert len(read_masks(tmp_path / "a")) > 1
