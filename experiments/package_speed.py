"""Time a C++ program that runs a stream's AOTInductor package, against a compiled `Stream` in Python.

    python -m experiments.package_speed VIDEO [--models gmm fusion_net] [--size 640x384] [--frames 200]

Both continue from the same state and process the same frames, in alternating runs on one thread.
The exit status is 1 if the program takes more than 1.5 times as long.
"""

import os
import subprocess
from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from experiments.timing import create_model, measure_milliseconds, read_frames
from torchbgs import Stream
from torchbgs.export import export
from torchbgs.io.tables import Row, format_table

SOURCE_PATH = Path(__file__).parents[1] / "examples/run_package.cpp"
MAX_TIME_RATIO, WARM_UP_FRAME_COUNT, RUN_COUNT = 1.5, 20, 5


def build_program(directory: Path) -> Path:
    """Compile examples/run_package.cpp against the installed libtorch, and return the executable."""
    root, path = Path(torch.__file__).parent, directory / "run_package"
    flags = [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-Wl,--no-as-needed"]
    flags += ["-ltorch", "-ltorch_cpu", "-lc10"]
    subprocess.run(["g++", "-std=c++20", SOURCE_PATH, "-o", path, *flags], check=True)
    return path


def run_program(program: Path, package: Path, frames: Tensor) -> tuple[int, float]:
    """Return the program's foreground pixel count and median milliseconds, for uint8 `frames` (T,C,H,W)."""
    frames_path = package.with_suffix(".raw")
    frames.contiguous().numpy().tofile(frames_path)
    command = [str(each) for each in (program, package, frames_path, *frames.shape[1:])]
    count, milliseconds = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}).split()
    return int(count), float(milliseconds)


def compare_times(name: str, frames: Tensor, program: Path) -> Row:
    stream, package = Stream(create_model(name), compile=True), program.with_name(f"{name}.pt2")
    stream.segment_clip(frames[:WARM_UP_FRAME_COUNT])
    export(stream, package, compile=True)
    frames = frames[WARM_UP_FRAME_COUNT:]
    stream_times, program_times = [], []
    for _ in range(RUN_COUNT):
        copy = stream.copy()
        stream_times.append(median(measure_milliseconds(copy, [frame]) for frame in frames))
        count, milliseconds = run_program(program, package, frames)
        program_times.append(milliseconds)
    return {
        "Model": name,
        "Stream, ms": median(stream_times),
        "C++, ms": median(program_times),
        "Ratio": median(program_times) / median(stream_times),
        "Stream, foreground pixels": int(stream.segment_clip(frames).sum()),
        "C++, foreground pixels": count,
    }


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--models", nargs="+", default=["gmm", "fusion_net"])
    parser.add_argument("--size", default="640x384")
    parser.add_argument("--frames", type=int, default=200)
    args = parser.parse_args()
    torch.set_num_threads(1)
    frames = torch.stack(read_frames(args.video, args.size, WARM_UP_FRAME_COUNT + args.frames))
    with TemporaryDirectory() as directory:
        program = build_program(Path(directory))
        rows = [compare_times(name, frames, program) for name in args.models]
    print(format_table(rows, markdown=True))
    return int(any(float(row["Ratio"] or 0) > MAX_TIME_RATIO for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
