from dataclasses import replace

import av
import numpy as np
import pytest
import tifffile
import torch

import torchbgs
from tests.dataset_fixtures import create_scene, write_images
from tests.video_fixtures import read_masks, write_frames
from torchbgs.io.datasets import find_videos
from torchbgs.io.value_range import FULL_RANGE, estimate_value_range
from torchbgs.lightning import evaluate
from torchbgs.pipeline import SegmentOptions, iterate_results, segment_videos

pytestmark = pytest.mark.filterwarnings("ignore:stretching")

OPTIONS = SegmentOptions(compile=False, initialization="first_frame")
COLOR, MASKS = create_scene(contrast=40)
GREY = COLOR[..., 0].copy()
GREY[:, -3:, :3], GREY[:, -3:, -3:] = 0, 255
THERMAL = 7600 + 2 * GREY.astype(np.uint16)


def compute_masks(path, options=OPTIONS):
    return torch.cat([result.mask for result in iterate_results(path, torchbgs.GMM(), options)]).numpy()


def write_stack(path, frames):
    tifffile.imwrite(path.with_suffix(".tif"), frames)
    return path.with_suffix(".tif")


def write_ffv1(path, frames):
    with av.open(path.with_suffix(".mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=24, pix_fmt="gray16le")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray16le")))
        container.mux(stream.encode())
    return path.with_suffix(".mkv")


@pytest.mark.parametrize("write", [write_frames, write_stack, write_ffv1])
@pytest.mark.parametrize(("offset", "gain"), [(7600, 2), (0, 1), (29_000, 10), (0, 64), (0, 257)])
def test_16_bit_frames_give_the_masks_of_8_bit_frames(tmp_path, write, offset, gain):
    expected = compute_masks(write_frames(tmp_path / "reference", GREY))
    assert expected[3].sum() > 80
    np.testing.assert_array_equal(
        compute_masks(write(tmp_path / "a", offset + gain * GREY.astype(np.uint16))), expected
    )


def test_thermal_sequence_scores_as_the_8_bit_one(tmp_path):
    for name, frames in (("grey", GREY), ("thermal", THERMAL)):
        write_images(tmp_path / name / "input", "{}.png", frames)
        write_images(tmp_path / name / "groundtruth", "{}.png", MASKS)
    counts = evaluate(torchbgs.GMM(), find_videos(tmp_path), compile=False).check().videos
    assert counts["thermal"] == counts["grey"] and counts["grey"].tp > 100


def test_defective_pixels_do_not_widen_the_range():
    frames = THERMAL.copy()
    frames[:, 5, 5], frames[:, 9, 20], frames[:, 0, 0] = 0, 65535, 16383
    assert estimate_value_range(torch.from_numpy(frames)[:, None]) == (7600, 8110)


def test_small_hot_object_does_not_compress_the_scene():
    frames = np.tile(THERMAL, (1, 8, 8))
    frames[:, 50:55, 50:55] = 30_000
    low, high = estimate_value_range(torch.from_numpy(frames)[:, None])
    assert low == 7600 and 8110 <= high <= 8620


def test_low_contrast_8_bit_data_and_sensor_noise_are_not_amplified():
    assert estimate_value_range(torch.from_numpy((100 + GREY // 16) * np.uint16(257))[:, None]) == FULL_RANGE
    low, high = estimate_value_range(torch.from_numpy(8000 + (GREY % 4).astype(np.uint16))[:, None])
    assert high - low == 255 and low < 7900


def test_resumed_stream_keeps_its_range(tmp_path):
    later = THERMAL[6:].clip(7700, 8000)
    first, second = write_frames(tmp_path / "a", THERMAL[:6]), write_frames(tmp_path / "b", later)
    expected = compute_masks(write_frames(tmp_path / "whole", [*THERMAL[:6], *later]))[6:]
    segment_videos(first, tmp_path / "out", torchbgs.GMM(), replace(OPTIONS, save_stream=True))
    stream_path = tmp_path / "out/a/stream.safetensors"
    segment_videos(second, tmp_path / "out", None, replace(OPTIONS, resume=stream_path))
    np.testing.assert_array_equal(read_masks(tmp_path / "out/b") > 0, expected)
    moved = replace(OPTIONS, resume=stream_path.rename(tmp_path / "moved.safetensors"))
    with pytest.raises(ValueError, match="value_range="):
        compute_masks(second, moved)
    np.testing.assert_array_equal(compute_masks(second, replace(moved, value_range=[7600, 8110])), expected)
