"""Tiny videos and directories of frames, written as other programs write them."""

import json
from fractions import Fraction

import av
import numpy as np
from PIL import Image


def create_moving_square(count=12, height=32, width=48):
    """Frames (T, H, W, 3). From frame 4 an 8x8 square stands at x = 3 * frame, y = 8."""
    background = np.random.default_rng(0).integers(60, 90, (height, width, 3), dtype=np.uint8)
    frames = np.stack([background] * count)
    for index in range(4, count):
        frames[index, 8:16, 3 * index : 3 * index + 8] = 240 - 10 * (index % 12)
    return frames


def write_video(
    path,
    frames,
    codec="ffv1",
    pixel_format="bgr0",
    times=None,
    rotation=0,
    audio=0,
    options=None,
    fps=25,
    configure=None,
):
    """`times` are in milliseconds, `audio` is the seconds of a silent track, and `configure` gets the stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream(
            codec, fps, width=frames.shape[2], height=frames.shape[1], pix_fmt=pixel_format
        )
        video.cctx.gop_size = 12
        audio_stream = container.add_stream("pcm_s16le", 8000, layout="mono") if audio else None
        if times:
            video.cctx.time_base = Fraction(1, 1000)
        if configure:
            configure(video)
        if rotation:
            video.set_display_rotation(rotation)
        for index, frame in enumerate(frames):
            video_frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(frame), "rgb24" if frame.ndim == 3 else "gray"
            )
            video_frame.pts, video_frame.time_base = (
                times[index] if times else 1000 * index // fps,
                Fraction(1, 1000),
            )
            container.mux(video.encode(video_frame))
        container.mux(video.encode())
        if audio_stream:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio_stream.encode(silence))
    return path


def write_frames(directory, frames, name="{}.png"):
    directory.mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(directory / name.format(index))
    return directory


def truncate_file(path, fraction=0.6):
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    return path


def read_source(source):
    """All frames, as (T, H, W, C)."""
    return np.stack([frame.load().permute(1, 2, 0).numpy() for frame in source.iterate_frames()])


def read_masks(directory):
    return np.stack([np.array(Image.open(path)) for path in sorted((directory / "masks").iterdir())])


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
