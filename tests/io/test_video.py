from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.video_fixtures import create_moving_square, read_source, truncate_file, write_video
from torchbgs.io.video import open_video

FRAMES = create_moving_square()
NOISE = np.random.default_rng(0).integers(0, 256, (40, 32, 48, 3), dtype=np.uint8)


def read_pixels(path):
    return read_source(open_video(path, 25))


def use_frame_ticks(stream):
    stream.cctx.time_base = Fraction(1, 25)


def read_times(path):
    return [frame.time for frame in open_video(path, 25).iterate_frames()]


@pytest.mark.parametrize("rotation", [0, 90, -90, 180])
def test_equals_opencv(tmp_path, rotation):
    path = write_video(tmp_path / "a.mp4", FRAMES, "libx264", "yuv420p", rotation=rotation)
    capture = cv2.VideoCapture(str(path))
    expected = np.stack([capture.read()[1][..., ::-1] for _ in FRAMES])
    assert expected.shape[1] == (48 if rotation % 180 else 32)
    np.testing.assert_allclose(read_pixels(path).astype(int), expected, atol=3)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.mkv", "ffv1", "bgr0"), ("a.avi", "rawvideo", "bgr24"), ("a.mov", "png", "rgba")],
)
def test_lossless_video_of_odd_size(tmp_path, name, codec, pixel_format):
    frames = FRAMES[:, :31, :45]
    np.testing.assert_array_equal(
        read_pixels(write_video(tmp_path / name, frames, codec, pixel_format)), frames
    )


def test_grey_stays_grey(tmp_path):
    path = write_video(tmp_path / "a.mkv", FRAMES[..., 0], pixel_format="gray")
    np.testing.assert_array_equal(read_pixels(path), FRAMES[..., :1])


@pytest.mark.parametrize("pixel_format", ["gray10le", "yuv420p10le", "gbrp10le"])
def test_10_bits_fill_the_16_bit_range(tmp_path, pixel_format):
    frames = read_pixels(write_video(tmp_path / "a.mkv", FRAMES[..., 0], pixel_format=pixel_format))
    assert frames.dtype == np.uint16
    assert np.abs(frames / 257 - FRAMES[..., :1]).max() < 2


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "ffv1"), ("a.mp4", "libx264")])
def test_times_come_from_timestamps(tmp_path, name, codec):
    timestamps = [0, 40, 50, 300, 340, 1000, 1010, 1020, 2500, 2540, 2580, 4000]
    path = write_video(tmp_path / name, FRAMES, codec, "yuv420p", times=timestamps)
    assert read_times(path) == [timestamp / 1000 for timestamp in timestamps]


@pytest.mark.parametrize("name", ["a.avi", "a.ts", "a.h264", "a.flv"])
def test_times_are_uniform_with_b_frames(tmp_path, name):
    path = write_video(tmp_path / name, FRAMES, "libx264", "yuv420p")
    assert read_times(path) == pytest.approx([index / 25 for index in range(12)])


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "mpeg4"), ("a.mov", "mpeg4"), ("a.avi", "mpeg4")])
def test_longer_audio_track_is_not_truncation(tmp_path, name, codec):
    assert len(read_pixels(write_video(tmp_path / name, FRAMES, codec, "yuv420p", audio=3))) == 12


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mp4"])
@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_truncated_file_yields_its_frames_then_reports_the_count(tmp_path, name, codec):
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    path = truncate_file(write_video(tmp_path / name, NOISE, codec, "yuv420p", options=options), 0.75)
    frames = []
    with pytest.raises(ValueError, match="truncated") as error:
        frames.extend(open_video(path, 25).iterate_frames())
    assert len(frames) > 10
    assert f"read {len(frames)} of 40 frames" in str(error.value)


def test_damage_in_the_middle_is_reported(tmp_path):
    path = write_video(tmp_path / "a.mp4", NOISE, "libx264", "yuv420p")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(3000) + data[len(data) // 2 + 3000 :])
    with pytest.raises(ValueError, match="damaged"):
        read_pixels(path)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "settings"),
    [
        ("a.avi", "rawvideo", "gray", {}),
        ("a.wmv", "wmv2", "yuv420p", {}),
        ("a.y4m", "rawvideo", "yuv420p", {}),
        ("a.gif", "gif", "rgb8", {}),
        ("live.mkv", "ffv1", "bgr0", {"options": {"live": "1"}}),
        ("late.mkv", "ffv1", "bgr0", {"times": range(100_000, 101_600, 40)}),
        ("audio.mkv", "ffv1", "bgr0", {"audio": 3}),
    ],
)
def test_truncation_is_detected_in_each_container(tmp_path, name, codec, pixel_format, settings):
    path = write_video(tmp_path / name, NOISE, codec, pixel_format, **settings)
    assert len(read_pixels(path)) == 40
    with pytest.raises(ValueError, match="truncated"):
        read_pixels(truncate_file(path))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_frames_lost_in_the_middle_are_reported(tmp_path, name):
    path = write_video(tmp_path / name, NOISE)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(6000) + data[len(data) // 2 + 6000 :])
    with pytest.raises(ValueError, match="of 40 frames"):
        read_pixels(path)


def test_concatenated_recordings_are_complete(tmp_path):
    path = write_video(tmp_path / "a.ts", NOISE, "libx264", "yuv420p")
    path.write_bytes(2 * path.read_bytes())
    assert read_times(path) == pytest.approx([index / 25 for index in range(80)])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_late_start_skips_decoding_and_keeps_indices_and_times(tmp_path, name):
    timestamps = [500 + 40 * index + index**2 for index in range(72)]
    path = write_video(tmp_path / name, np.concatenate([FRAMES] * 6), "libx264", "yuv420p", times=timestamps)
    whole, late = (
        [
            (frame.index, frame.time, frame.load().tolist())
            for frame in open_video(path, 25, start).iterate_frames()
        ]
        for start in (0, 5)
    )
    assert 1 < late[0][1] <= 5
    assert late == whole[-len(late) :]


@pytest.mark.parametrize("name", ["a.mp4", "a.txt"])
def test_text_file_is_rejected(tmp_path, name):
    (tmp_path / name).write_text("not a video\n" * 500)
    with pytest.raises(ValueError, match="read 0 frames"):
        read_pixels(tmp_path / name)


def test_relative_name_with_a_colon(tmp_path, monkeypatch):
    write_video(tmp_path / "cam:1.mkv", FRAMES)
    monkeypatch.chdir(tmp_path)
    assert len(read_pixels(Path("cam:1.mkv"))) == 12


@pytest.mark.parametrize(("name", "count"), [("escalator.avi", 198), ("highway.mpg", 1700), ("walk.mkv", 89)])
def test_real_files_are_complete_and_ordered(data, name, count):
    timestamps = read_times(data / "videos" / name)
    assert len(timestamps) == count
    assert timestamps == sorted(set(timestamps))


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_matrix_and_sample_aspect_ratio(tmp_path, rotation, mirrored):
    def configure(stream):
        stream.set_display_rotation(rotation, hflip=mirrored)
        stream.cctx.sample_aspect_ratio = Fraction(2)

    path = write_video(tmp_path / "a.mov", FRAMES, "png", "rgb24", configure=configure)
    expected = np.rot90(FRAMES, rotation // 90, (1, 2))
    np.testing.assert_array_equal(read_pixels(path), expected[:, :, ::-1] if mirrored else expected)
    assert next(open_video(path).iterate_frames()).sample_aspect_ratio == (0.5 if rotation % 180 else 2)


@pytest.mark.parametrize(
    ("name", "codec", "declared_fps"),
    [
        ("a.h264", "libx264", 10),
        ("a.hevc", "libx265", 10),
        ("a.m2v", "mpeg2video", 10),
        ("a.mjpeg", "mjpeg", 25),
    ],
)
@pytest.mark.parametrize("fps", [None, 4, 25])
def test_raw_stream_uses_the_requested_or_the_declared_rate(tmp_path, name, codec, declared_fps, fps):
    frames = np.tile(FRAMES, (1, 4, 4, 1))  # libx265 corrupts its heap on frames smaller than a 64x64 block
    pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    source = open_video(write_video(tmp_path / name, frames, codec, pixel_format, fps=10), fps)
    expected = [index / (fps or declared_fps) for index in range(12)]
    assert [frame.time for frame in source.iterate_frames()] == pytest.approx(expected)


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.mpg", "mpeg2video")])
@pytest.mark.parametrize("start_seconds", [30, 3600, 20 * 3600])
def test_clock_reset_continues_the_times(tmp_path, name, codec, start_seconds):
    late_times = [1000 * start_seconds + 40 * index for index in range(12)]
    parts = [
        write_video(
            tmp_path / name, NOISE[:12], codec, "yuv420p", times=times, configure=use_frame_ticks
        ).read_bytes()
        for times in (late_times, range(0, 480, 40))
    ]
    (tmp_path / name).write_bytes(b"".join(parts))
    assert read_times(tmp_path / name) == pytest.approx([index / 25 for index in range(24)], abs=1e-3)


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.mpg", "mpeg2video")])
def test_33_bit_clock_wrap_continues_the_times(tmp_path, name, codec):
    times = [40 * (2**33 // 3600 + index) for index in range(-20, 20)]
    path = write_video(tmp_path / name, NOISE, codec, "yuv420p", times=times, configure=use_frame_ticks)
    assert read_times(path) == pytest.approx([index / 25 for index in range(40)], abs=1e-3)


def test_recording_gap_is_kept(tmp_path):
    times = [40 * index + 60_000 * (index > 5) for index in range(12)]
    path = write_video(tmp_path / "a.ts", FRAMES, "libx264", "yuv420p", times=times)
    assert read_times(path) == pytest.approx([time / 1000 for time in times])


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4", "a.h264"])
def test_undecodable_leading_frames_do_not_shift_times(tmp_path, name):
    def configure(stream):
        stream.cctx.max_b_frames = 0
        stream.cctx.options = {"sc_threshold": "0"}

    whole = write_video(
        tmp_path / "whole.ts", np.concatenate([FRAMES] * 5), "libx264", "yuv420p", configure=configure
    )
    with av.open(whole) as source, av.open(tmp_path / name, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[4:-1]:
            packet.stream = stream
            target.mux(packet)
    with pytest.warns(UserWarning, match="first 8 frames cannot be decoded"):
        actual = [(frame.index, frame.time) for frame in open_video(tmp_path / name).iterate_frames()]
    assert actual == [(index, (index + 8) / 25) for index in range(48)]
    late = [(frame.index, frame.time) for frame in open_video(tmp_path / name, start=2).iterate_frames()]
    assert late == actual[-len(late) :]


@pytest.mark.parametrize("trailer", [b"\n", bytes(100), b"<!-- comment -->"])
def test_gif_with_trailing_bytes(tmp_path, trailer):
    path = write_video(tmp_path / "a.gif", FRAMES, "gif", "rgb8")
    expected = read_pixels(path)
    path.write_bytes(path.read_bytes() + trailer)
    np.testing.assert_array_equal(read_pixels(path), expected)


def write_planes(path, planes, colorspace, color_range):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 25, width=48, height=32, pix_fmt="yuv444p")
        frame = av.VideoFrame.from_ndarray(planes.round().astype(np.uint8), "yuv444p")
        frame.colorspace = stream.cctx.colorspace = colorspace
        frame.color_range = stream.cctx.color_range = color_range
        container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize(("color_range", "black", "scale"), [(2, 0, 1), (1, 16, 219 / 255)])
def test_ycgco_follows_h_273(tmp_path, color_range, black, scale):
    red, green, blue = NOISE[0].transpose(2, 0, 1) * float(scale)
    planes = [
        green / 2 + (red + blue) / 4 + black,
        green / 2 - (red + blue) / 4 + 128,
        (red - blue) / 2 + 128,
    ]
    path = write_planes(tmp_path / "a.mkv", np.clip(planes, 0, 255), 8, color_range)
    np.testing.assert_allclose(read_pixels(path)[0].astype(int), NOISE[0], atol=2)


def test_other_color_matrices_are_approximated_or_named(tmp_path):
    planes = np.full((3, 32, 48), 128.0)
    assert (read_pixels(write_planes(tmp_path / "a.mkv", planes, 10, 2)) == 128).all()
    with pytest.raises(ValueError, match="ICtCp"):
        read_pixels(write_planes(tmp_path / "a.mkv", planes, 14, 2))
