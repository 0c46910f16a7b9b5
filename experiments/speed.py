"""`Stream` against its peers, in one process and at equal thread counts.

    python -m experiments.speed VIDEO --out DIR [suite=NAME] [device=cuda]

Each subtractor gets the same frames, converted in advance to its own layout. After a warm-up the
subtractors alternate on blocks of frames, and the median block time is reported.
"""

from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import torch
from omegaconf import DictConfig
from torch import Tensor

from experiments import peers
from experiments.timing import (
    count_state_bytes,
    create_model,
    measure_milliseconds,
    parse_arguments,
    read_frames,
    write_report,
)
from torchbgs import Stream
from torchbgs.io.tables import Row, write_bar_chart

BLOCK_LENGTH = 10


def create_subtractor(
    name: str, frames: list[Tensor], config: DictConfig
) -> tuple[Callable[[Any], Any], list[Any]]:
    """Return a peer or a stream that has seen its first frame, and the other frames in its layout."""
    if name in peers.OPENCV_FACTORIES or name in peers.BGSLIBRARY_CLASS_NAMES:
        peer = peers.Peer(name)
        peer(frames[0])
        return peer.apply, [peer.to_native_layout(frame) for frame in frames[1:]]
    stream = Stream(create_model(name), compile=config.compile).to(config.device)
    batches = [frame.to(config.device).expand(config.batch, -1, -1, -1).contiguous() for frame in frames]
    stream(batches[0])
    return stream, batches[1:]


def compare_speeds(names: list[str], frames: list[Tensor], config: DictConfig) -> list[Row]:
    """Time each of `names`. The first is the baseline."""
    subtractors = [create_subtractor(name, frames, config) for name in names]
    times: list[list[float]] = [[] for _ in names]
    for start in range(0, len(frames) - BLOCK_LENGTH, BLOCK_LENGTH):
        for (call, inputs), block_times in zip(subtractors, times):
            stream_count = config.batch if isinstance(call, Stream) else 1
            block = inputs[start : start + BLOCK_LENGTH]
            block_times.append(measure_milliseconds(call, block, config.device) / stream_count)
    medians = [median(block_times[config.warm_up // BLOCK_LENGTH :]) for block_times in times]
    rows: list[Row] = []
    for name, milliseconds, (call, _) in zip(names, medians, subtractors):
        row: Row = {"Method": name, "ms a frame": milliseconds, "Frames a second": round(1000 / milliseconds)}
        row |= {"Against": names[0], "Speed": medians[0] / milliseconds}
        if isinstance(call, Stream):
            row |= {"State MB": round(count_state_bytes(call.state) / 1e6)}
            copy_milliseconds = measure_copy_time(call, config.device) / config.batch
            row |= {"Share of copy bandwidth": copy_milliseconds / milliseconds}
        rows.append(row | ({"Published ms": config.published.get(name)} if config.published else {}))
    published_only_names = [name for name in config.published if name not in names]
    return rows + [
        {"Method": f"{name} (published only)", "Published ms": config.published[name]}
        for name in published_only_names
    ]


def measure_copy_time(stream: Stream, device: str) -> float:
    """Return the milliseconds to copy as many bytes as the state holds: a lower bound for a mixture's step."""
    source = torch.ones(count_state_bytes(stream.state), dtype=torch.uint8, device=device)
    return measure_milliseconds(source.clone().copy_, [source] * BLOCK_LENGTH, device)


def measure_suite(video: Path, config: DictConfig) -> Iterator[Row]:
    # pybgs may load a second OpenMP runtime, which stalls our threads, so it loads only on request.
    requested_peers = peers.BGSLIBRARY_CLASS_NAMES.keys() & {name for names in config.races for name in names}
    missing_peers = requested_peers and requested_peers - set(peers.list_available_peers())
    for size, colour, threads, names in product(config.sizes, config.colour, config.threads, config.races):
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
        frames = read_frames(video, size, config.frames + 1, colour)
        case: Row = {"Size": size, "Input": "colour" if colour else "grey", "Threads": threads}
        available_names = [name for name in names if name not in missing_peers]
        yield from (case | row for row in compare_speeds(available_names, frames, config))


def main() -> None:
    video, output_directory, config = parse_arguments("speed", __doc__)
    bars: dict[str, dict[str, float]] = {}
    for row in write_report(measure_suite(video, config), output_directory / config.name):
        case = f"{row['Size']} {row['Input']}, {row['Threads']} thread(s)"
        if milliseconds := row.get("ms a frame"):
            bars.setdefault(str(row["Method"]), {})[case] = float(milliseconds)
    write_bar_chart(output_directory / f"{config.name}.png", bars, f"Milliseconds a frame on {config.device}")


if __name__ == "__main__":
    main()
