"""Time per step of compiled streams on a CUDA device. It needs only torch, so it runs on any GPU image.

    python -m experiments.gpu_speed GMM FusionNet --shapes 1x240x320 8x1080x1920

The frames are a smooth background with noise and one moving rectangle. Bandwidth counts one read and one write
of the state, and is given as a fraction of a device-to-device copy's.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import median

import torch
from torch import Tensor

import torchbgs

FRAME_COUNT = 8


def create_frames(shape: str) -> Tensor:
    """Return uint8 (FRAME_COUNT,B,3,H,W) for `shape`, which is BxHxW."""
    batch, height, width = map(int, shape.split("x"))
    generator = torch.Generator("cuda").manual_seed(0)
    coarse_background = 25 + 200 * torch.rand(batch, 3, 12, 16, device="cuda", generator=generator)
    background = torch.nn.functional.interpolate(coarse_background, (height, width), mode="bilinear")
    frames = torch.stack(
        [torch.normal(background, 2, generator=generator).round().byte() for _ in range(FRAME_COUNT)]
    )
    for index in range(1, FRAME_COUNT):
        left = index * width // (2 * FRAME_COUNT)
        frames[index, ..., height // 3 : height // 2, left : left + width // 8] = 10
    return frames


def measure_seconds(call: Callable[[int], object]) -> float:
    """Return the median, over 7 blocks, of the mean wall time of `call(frame_index)`."""
    block_times = []
    for _ in range(7):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for index in range(FRAME_COUNT):
            call(index)
        torch.cuda.synchronize()
        block_times.append((time.perf_counter() - start) / FRAME_COUNT)
    return median(block_times)


def create_stream(name: str, frames: Tensor) -> "torchbgs.Stream":
    """Return a stream of the model class `name` that has compiled its step for `frames`."""
    stream = torchbgs.Stream(getattr(torchbgs, name)(), compile=True).cuda()
    for frame in frames[:2]:
        stream(frame)
    return stream


def report_speed(name: str, frames: Tensor, copy_bandwidth: float) -> None:
    stream = create_stream(name, frames)
    seconds = measure_seconds(lambda index: stream(frames[index]))
    bandwidth = 2 * sum(tensor.nbytes for tensor in stream.state.values()) / seconds
    mode = "eager" if stream.compiled_step.kernel is None else "compiled"
    print(
        f"{name} {list(frames.shape[1:])} {mode}: {seconds * 1e3:.3f} ms, {frames.shape[1] / seconds:.0f} frames/s, "
        f"{bandwidth / copy_bandwidth:.0%} of copy bandwidth",
        flush=True,
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="class names")
    parser.add_argument("--shapes", nargs="+", default=["1x240x320", "8x1080x1920"])
    parser.add_argument("--jobs", type=int, default=4, help="kernels to compile at once")
    args = parser.parse_args()
    cases = list(product(args.models, [create_frames(shape) for shape in args.shapes]))
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda case: create_stream(*case).reset(), cases))
    source, target = torch.ones(2, 2**30, dtype=torch.uint8, device="cuda")
    copy_bandwidth = 2 * source.nbytes / measure_seconds(lambda _: target.copy_(source))
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}: copies at {copy_bandwidth / 1e12:.2f} TB/s"
    )
    for name, frames in cases:
        report_speed(name, frames, copy_bandwidth)


if __name__ == "__main__":
    main()
