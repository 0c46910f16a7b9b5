"""Small scenes and detections for the tests of events, tracks and clips."""

import csv
from fractions import Fraction

import av
import numpy as np

import torchbgs
from torchbgs.pipeline import Detections, SegmentOptions, segment_videos

FPS, HEIGHT, WIDTH = 10, 48, 96


def create_detections(index, boxes, fps=FPS):
    """Solid rectangles `x0, y0, x1, y1` in frame `index`."""
    boxes = np.array(boxes, float).round().astype(np.int64).reshape(-1, 4)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return Detections(index, round(index / fps, 6), boxes, areas, (boxes[:, :2] + boxes[:, 2:]) / 2)


def create_crossings(frame_count, starts, top=20):
    """Frames (T, H, W, 3). From each frame in `starts`, a 12x12 square crosses for 10 frames."""
    frames = np.full((frame_count, HEIGHT, WIDTH, 3), 70, np.uint8)
    for start in starts:
        for step in range(10):
            frames[start + step, top : top + 12, 4 + 8 * step : 16 + 8 * step] = 230
    return frames


def write_recording(path, frames, codec="libx264", audio_codec=None, fps=FPS, gop_size=10):
    """Interleaved video, with B-frames if it is H.264, and a tone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        options = (
            {"sc_threshold": "0", "b_strategy": "0", "qp": "10"} if codec == "libx264" else {"qmax": "2"}
        )
        video = container.add_stream(codec, fps, options, width=frames.shape[2], height=frames.shape[1])
        video.cctx.gop_size = gop_size
        rate = 32000 if audio_codec == "mp2" else 8000
        audio = audio_codec and container.add_stream(audio_codec, rate, layout="mono")
        tone = (8000 * np.sin(np.arange(rate // fps) * np.pi / 10)).astype(np.int16)[None]
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, fps)
            container.mux(video.encode(frame))
            if audio:
                samples = av.AudioFrame.from_ndarray(tone, "s16", "mono")
                samples.sample_rate, samples.pts = rate, index * tone.size
                container.mux(audio.encode(samples))
        container.mux(video.encode() + (audio.encode() if audio else []))
    return path


def run_pipeline(inputs, output_directory, **settings):
    """Run a slowly learning GMM eagerly, by default without masks and overlay."""
    defaults = {"compile": False, "masks": False, "overlay": False, "learning_rate": 0.1}
    return segment_videos(inputs, output_directory, torchbgs.GMM(), SegmentOptions(**defaults | settings))


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def decode_video(path):
    """All frames, as (T, H, W, 3)."""
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
