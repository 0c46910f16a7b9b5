"""`torchbgs segment` as a whole process, start-up included, against programs that do the same work.

    python -m experiments.segment_speed VIDEO [--frames 3000] [--size 640x384] [--repeats 3] [--models gmm]
    python -m experiments.segment_speed VIDEO --scan [--no-b-frames] [--dvr-scan PROGRAM]

The first form compares with a plain OpenCV loop that writes the same outputs. The second compares a scan for
events with decoding alone, and with DVR-Scan. VIDEO is looped into one H.264 file. Each program runs with its default
threads and a warm compile cache. The programs alternate, and the median run is reported.

The OpenCV loop imports this module, so it has no third-party import at the top.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

FPS, MIN_AREA = 25, 25
OPENCV_SCRIPT = "from experiments.segment_speed import *; run_opencv_loop(*sys.argv[1:])"
DECODE_SCRIPT = """
import av, sys
container = av.open(sys.argv[1])
container.streams.video[0].cctx.thread_type = "AUTO"
for _ in container.decode(video=0):
    pass
"""


def run_opencv_loop(video: str, out: str, outputs: str) -> None:
    import cv2
    import numpy as np

    directory = Path(out) / Path(video).stem
    (directory / "masks").mkdir(parents=True)
    capture, model = cv2.VideoCapture(video), cv2.createBackgroundSubtractorMOG2(detectShadows=False)
    size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    overlay = cv2.VideoWriter(str(directory / "overlay.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 25, size)
    with (directory / "detections.jsonl").open("w") as detections:
        index = 0
        while (frame := capture.read()[1]) is not None:
            mask = model.apply(frame)
            cv2.imwrite(str(directory / "masks" / f"{index:08d}.png"), mask)
            if outputs == "all":
                stats = cv2.connectedComponentsWithStats(mask)[2][1:]
                stats = stats[stats[:, 4] >= MIN_AREA]
                boxes = [[x, y, x + width, y + height] for x, y, width, height, _ in stats.tolist()]
                seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                line = {"frame": index, "time": seconds, "boxes": boxes, "areas": stats[:, 4].tolist()}
                print(json.dumps(line), file=detections)
                np.maximum(frame[..., 2], mask, out=frame[..., 2])
                for left, top, right, bottom in boxes:
                    cv2.rectangle(frame, (left, top), (right - 1, bottom - 1), (255, 255, 255))
                overlay.write(frame)
            index += 1
    overlay.release()


def encode_video(source: Path, target: Path, max_frame_count: int, size: str | None, b_frames: bool) -> int:
    """Encode the start of `source` as H.264 of `size`, WIDTHxHEIGHT, and return the number of frames."""
    import av

    frame_count = 0
    with av.open(source) as video, av.open(target, "w") as container:
        stream = container.add_stream(
            "libx264", FPS, {"preset": "veryfast"} | ({} if b_frames else {"bf": "0"})
        )
        source_codec, codec = video.streams.video[0].cctx, stream.cctx
        codec.width, codec.height = map(
            int, (size or f"{source_codec.width}x{source_codec.height}").split("x")
        )
        for _, frame in zip(range(max_frame_count), video.decode(video=0)):
            frame_count += 1
            pixels = frame.to_ndarray(width=codec.width, height=codec.height, format="yuv420p")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="yuv420p")))
        container.mux(stream.encode())
    return frame_count


def write_looped_video(
    source: Path, target: Path, frames: int, size: str | None, b_frames: bool = True
) -> None:
    """Write `frames` frames of `source`, in a loop. Whole repetitions are encoded once, and then copied."""
    import av

    with tempfile.TemporaryDirectory() as directory:
        whole, remainder = Path(directory, "whole.mp4"), Path(directory, "remainder.mp4")
        repeat_count, remainder_length = divmod(frames, encode_video(source, whole, frames, size, b_frames))
        parts = [whole] * repeat_count
        if remainder_length:
            encode_video(source, remainder, remainder_length, size, b_frames)
            parts.append(remainder)
        with av.open(whole) as template, av.open(target, "w") as output:
            stream = output.add_stream_from_template(template.streams.video[0])
            duration = template.streams.video[0].duration or 0
            for index, part in enumerate(parts):
                with av.open(part) as container:
                    for packet in container.demux(video=0):
                        if packet.pts is not None and packet.dts is not None:
                            packet.pts, packet.dts = (
                                packet.pts + index * duration,
                                packet.dts + index * duration,
                            )
                            packet.stream = stream
                            output.mux(packet)


def create_segment_command(video: Path, *settings: str) -> list[str]:
    return [sys.executable, "-m", "torchbgs", "segment", str(video.absolute()), "--out", ".", *settings]


def measure_command(command: list[str], mask_count: int | None = None) -> dict[str, float]:
    """Run `command` in an empty directory, and check that it writes `mask_count` masks."""
    search_path = os.pathsep.join(
        [str(Path(__file__).parents[1]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    )
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as log:
        start_time = time.time()
        environment = os.environ | {"PYTHONPATH": search_path}
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        result = {"Wall s": time.time() - start_time, "CPU s": usage.ru_utime + usage.ru_stime}
        masks = sorted(Path(directory).glob("*/masks/*.png"))
        if status or mask_count not in (None, len(masks)):
            log.seek(0)
            details = log.read()[-2000:].decode(errors="replace")
            raise RuntimeError(f"{command} ended with status {status} and {len(masks)} masks: {details}")
        if masks:
            result["First mask s"] = masks[0].stat().st_mtime - start_time
    # On Linux a child's peak starts at its parent's, and then says nothing about the child.
    if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        result["Peak MB"] = round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
    return result


def measure_commands(
    commands: dict[str, list[str]], repeats: int, mask_count: int | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the median run of each command, with its times over those of the first command."""
    runs = [[measure_command(command, mask_count) for command in commands.values()] for _ in range(repeats)]
    medians = [sorted(each, key=lambda run: run["Wall s"])[repeats // 2] for each in zip(*runs)]
    for name, run in zip(commands, medians):
        wall_ratio, cpu_ratio = (run[key] / medians[0][key] for key in ("Wall s", "CPU s"))
        yield {
            "Program": name,
            "Speed": 1 / wall_ratio,
            "Wall ratio": wall_ratio,
            "CPU ratio": cpu_ratio,
            **run,
        }


def warm_cache(command: list[str]) -> None:
    measure_command([*command, "compile=true", "initialization=first_frame", "end=2"])


def compare_with_opencv(
    video: Path, frame_count: int, models: Sequence[str], outputs: Sequence[str], repeats: int
) -> Iterator[dict[str, Any]]:
    """Yield a row for each program and each of `outputs`: "masks", or "all" with detections and an overlay."""
    for name in outputs:
        settings = ["events=false", "tracks=false"]  # the OpenCV loop writes neither
        settings += [f"min_area={MIN_AREA}"] if name == "all" else ["overlay=false", "detections=false"]
        commands = {model: create_segment_command(video, f"model={model}", *settings) for model in models}
        if name == outputs[0]:
            for command in commands.values():
                warm_cache(command)
        commands = {
            "OpenCV": [sys.executable, "-c", OPENCV_SCRIPT, str(video.absolute()), ".", name]
        } | commands
        yield from ({"Outputs": name} | row for row in measure_commands(commands, repeats, frame_count))


def compare_scan(video: Path, repeats: int, dvr_scan: str | None = None) -> Iterator[dict[str, Any]]:
    """Yield rows for decoding, the scan and, at its defaults and with `--scan-only`, the program `dvr_scan`."""
    commands = {
        "decoding": [sys.executable, "-c", DECODE_SCRIPT, str(video.absolute())],
        "scan": create_segment_command(video, "masks=false", "overlay=false"),
    }
    warm_cache(commands["scan"])
    if dvr_scan:
        commands["DVR-Scan"] = [dvr_scan, "-i", str(video.absolute())]
        commands["DVR-Scan --scan-only"] = [*commands["DVR-Scan"], "--scan-only"]
    return measure_commands(commands, repeats)


def main() -> None:
    from torchbgs.io.tables import format_table

    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video", type=Path)
    parser.add_argument("--frames", type=int, default=3000, help=f"at {FPS} per second")
    parser.add_argument(
        "--size", help="WIDTHxHEIGHT, both even; default: the video's, or 1920x1080 for a scan"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--models", nargs="+", default=["fusion_net", "gmm"])
    parser.add_argument("--scan", action="store_true")
    parser.add_argument("--no-b-frames", action="store_true")
    parser.add_argument("--dvr-scan", type=os.path.abspath, help="the path of the dvr-scan program")
    args = parser.parse_args()
    size = args.size or ("1920x1080" if args.scan else None)
    with tempfile.TemporaryDirectory() as directory:
        video = Path(directory, "looped.mp4")
        write_looped_video(args.video, video, args.frames, size, not args.no_b_frames)
        if args.scan:
            rows = list(compare_scan(video, args.repeats, args.dvr_scan))
        else:
            rows = list(compare_with_opencv(video, args.frames, args.models, ["masks", "all"], args.repeats))
    print(f"{args.frames} frames of {args.video.name} at {size or 'its own size'}, {os.cpu_count()} cores\n")
    print(format_table(rows, markdown=True))


if __name__ == "__main__":
    main()
