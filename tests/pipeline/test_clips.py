import av
import numpy as np
import pytest

from tests.event_fixtures import create_crossings, decode_video, run_pipeline, write_recording
from tests.video_fixtures import read_lines, read_source, write_frames, write_video
from torchbgs.io.clips import ClipRecorder
from torchbgs.io.packets import read_packets
from torchbgs.io.video import open_video

FRAMES = create_crossings(70, [25, 58])


def list_clips(directory):
    return [directory / event["clip"] for event in read_lines(directory / "events.jsonl")]


@pytest.mark.parametrize(
    ("name", "codec", "audio_codec", "suffix"),
    [
        ("a.mp4", "libx264", "aac", ".mp4"),
        ("a.mkv", "libx264", "aac", ".mp4"),
        ("a.ts", "libx264", "aac", ".mp4"),
        ("a.mov", "libx264", "pcm_mulaw", ".mov"),
        ("a.avi", "mpeg4", "pcm_s16le", ".avi"),
        ("a.mpg", "mpeg2video", "mp2", ".mkv"),
    ],
)
def test_clip_is_a_copy_from_the_preceding_keyframe_with_audio(tmp_path, name, codec, audio_codec, suffix):
    video = write_recording(tmp_path / name, FRAMES, codec, audio_codec)
    run_pipeline(video, tmp_path, clips=True, post_roll=0.5, min_area=100)
    first, second = list_clips(tmp_path / "a")
    assert (first.name, second.name) == (f"0001{suffix}", f"0002{suffix}")
    with av.open(video) as container:
        keyframes = [index for index, frame in enumerate(container.decode(video=0)) if frame.key_frame]
    first_start, second_start = (max(index for index in keyframes if index <= start) for start in (15, 48))
    source, clip = decode_video(video), decode_video(first)
    np.testing.assert_array_equal(clip[: 40 - first_start], source[first_start:40])
    assert first_start + len(clip) <= 44
    np.testing.assert_array_equal(decode_video(second), source[second_start:])
    with av.open(first) as container:
        duration = sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))
    assert duration == pytest.approx(3.9 - first_start / 10, abs=0.3)


@pytest.mark.parametrize("kind", ["directory", "raw"])
def test_source_without_packets_is_encoded(tmp_path, kind):
    frames = FRAMES[20:45]
    source = (
        write_frames(tmp_path / "a", frames)
        if kind == "directory"
        else write_recording(tmp_path / "a.h264", frames)
    )
    run_pipeline(source, tmp_path / "out", clips=True, fps=10, post_roll=0)
    (clip,) = list_clips(tmp_path / "out/a")
    assert np.abs(decode_video(clip).astype(int) - frames[:15]).mean() < 3


def test_clip_keeps_the_rotation(tmp_path):
    video = write_video(tmp_path / "a.mp4", FRAMES[20:40], "libx264", "yuv420p", rotation=90)
    run_pipeline(video, tmp_path, clips=True)
    (clip,) = list_clips(tmp_path / "a")
    np.testing.assert_array_equal(read_source(open_video(clip)), read_source(open_video(video)))


def test_hevc_clip_keeps_the_hvc1_tag(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx265", 10, {"x265-params": "log-level=0"}, width=96, height=48)
        stream.cctx.codec_tag = "hvc1"
        container.mux(stream.encode(av.VideoFrame.from_ndarray(FRAMES[0], "rgb24")) + stream.encode())
    recorder = ClipRecorder(history=1)
    recorder.write(*read_packets(open_video(tmp_path / "a.mp4")))
    clip = recorder.open_clip(tmp_path / "clip", start=0)
    recorder.close()
    assert b"hvc1" in clip.path.read_bytes() and len(decode_video(clip.path)) == 1


def test_recorder_buffers_only_its_history(tmp_path):
    recorder = ClipRecorder(history=1)
    for packet in read_packets(open_video(write_recording(tmp_path / "a.mp4", FRAMES))):
        recorder.write(packet)
    clip = recorder.open_clip(tmp_path / "clip", start=0)
    recorder.close()
    assert len(decode_video(clip.path)) == 20
