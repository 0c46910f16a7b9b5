"""Every model through every interface, at each size and batch, in nanoseconds per pixel.

    python -m experiments.matrix VIDEO --out DIR [models=[gmm,fwfc]] [interfaces=[stream,onnx]] [sizes=...]

A cell is left empty if its state would exceed `state_budget_mb`.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from omegaconf import DictConfig
from torch import Tensor

from experiments.segment_speed import write_looped_video
from experiments.timing import (
    count_state_bytes,
    create_model,
    get_model_overrides,
    measure_milliseconds,
    parse_arguments,
    read_frames,
    write_report,
)
from torchbgs import AppendMask, Stream, SuppressBackground, estimate_background
from torchbgs.export import export, load_torchscript
from torchbgs.io.tables import Row

Call = Callable[[Tensor], object]
Shape = tuple[int, ...]
EAGER_INTERFACES = ("eager", "backward", "torchscript", "torch_export", "onnx")
EXPORT_DIRECTORY = TemporaryDirectory()


@cache
def export_model(name: str, suffix: str, shape: Shape | None = None) -> list[Path]:
    return export(create_model(name), Path(EXPORT_DIRECTORY.name, f"{name}{shape}{suffix}"), shape=shape)


def bind_state(start: Callable[..., tuple], step: Callable[..., tuple]) -> Call:
    """Return a call that carries the state of a pure step."""
    state: list[object] = []

    def call(frame: Tensor) -> None:
        state[:] = [(step(frame, *state) if state else start(frame))[1]]

    return call


def create_onnx_call(name: str, shape: Shape) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    step, start = (onnxruntime.InferenceSession(path, options) for path in export_model(name, ".onnx", shape))
    names = [output.name for output in start.get_outputs()[1:]]

    def run_session(frame: Tensor, state: list[object] | None = None) -> tuple[object, list[object]]:
        score, *next_state = (step if state else start).run(
            None, dict(zip(names, state or []), frame=frame.numpy())
        )
        return score, next_state

    return bind_state(run_session, run_session)


def create_backward_call(name: str, _: Shape) -> Call:
    model = create_model(name)

    def step(frame: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        score, state = model((frame / 255).requires_grad_(), state)
        score.sum().backward()
        return score, state

    return bind_state(model, step)


def create_forward_call(name: str, use_kernels: bool) -> Call:
    model = create_model(name)
    model.use_kernels = use_kernels
    return bind_state(model, model)


def create_restarting_call(name: str, estimates: bool) -> Call:
    """Return a compiled `Stream` that starts anew on each clip, as the transforms do."""
    stream = Stream(create_model(name), compile=True)

    def call(clips: Tensor) -> None:
        stream.start_from(estimate_background(clips)) if estimates else stream.reset()
        stream(clips)

    return call


# Those whose name ends in "clip" take clips, and the others one frame per stream.
INTERFACES: dict[str, Callable[[str, Shape], Call]] = {
    "stream": lambda name, _: Stream(create_model(name), compile=True),
    "clip": lambda name, _: Stream(create_model(name), compile=True),
    "new_clip": lambda name, _: create_restarting_call(name, estimates=False),
    "estimated_clip": lambda name, _: create_restarting_call(name, estimates=True),
    "forward": lambda name, _: create_forward_call(name, use_kernels=True),
    "forward_clip": lambda name, _: create_forward_call(name, use_kernels=True),
    "forward_new_clip": lambda name, _: create_model(name),
    "transform": lambda name, _: AppendMask(create_model(name), streaming=True, compile=True),
    "suppress": lambda name, _: SuppressBackground(create_model(name), streaming=True, compile=True),
    "transform_clip": lambda name, _: AppendMask(
        create_model(name), compile=True, initialization="first_frame"
    ),
    "transform_estimated_clip": lambda name, _: AppendMask(create_model(name), compile=True),
    "eager": lambda name, _: create_forward_call(name, use_kernels=False),
    "backward": create_backward_call,
    "torchscript": lambda name, _: load_torchscript(export_model(name, ".pt")[0]),
    "torch_export": lambda name, shape: bind_state(
        *(torch.export.load(path).module() for path in export_model(name, ".pt2", shape)[::-1])
    ),
    "onnx": create_onnx_call,
}


def measure_interface(interface: str, name: str, batches: list[Tensor], config: DictConfig) -> float:
    """Return the median milliseconds of a step, after three warm-up steps."""
    call = INTERFACES[interface](name, tuple(batches[0][:, 0].shape))
    if interface.startswith("forward"):  # a model call does not wait for its kernel
        Stream(create_model(name), compile=True)(torch.stack(batches[:2], 1))
    takes_clips = interface.endswith("clip")
    frames_per_call, inputs = (len(batches), [torch.stack(batches, 1)]) if takes_clips else (1, batches)
    times: list[float] = []
    while len(times) < 4 or sum(times[3:]) < 1000 * config.seconds:
        times.append(measure_milliseconds(call, [inputs[len(times) % len(inputs)]]))
    return median(times[3:]) / frames_per_call


def measure_command_line(name: str, video: Path, size: str, frame_count: int) -> float:
    """Return the mean milliseconds between mask files, which excludes start-up."""
    with TemporaryDirectory() as directory:
        write_looped_video(video, Path(directory, "video.mp4"), frame_count, size)
        settings = [*get_model_overrides(name), "compile=true", "overlay=false"]
        command = [sys.executable, "-m", "torchbgs", "segment", "video.mp4", "--out", "out", *settings]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        write_times = sorted(mask.stat().st_mtime for mask in Path(directory).glob("out/*/masks/*.png"))[3:]
    return 1000 * (write_times[-1] - write_times[0]) / (len(write_times) - 1)


def measure_matrix(video: Path, config: DictConfig) -> Iterator[Row]:
    """Yield a row for each model, size and batch size that has a measurement."""
    interface_names = [*INTERFACES, "command_line"]
    if unknown_names := [name for name in config.interfaces if name not in interface_names]:
        raise ValueError(f"interfaces must be among {interface_names}, got {unknown_names}.")
    torch.set_num_threads(config.threads)
    for name, size, batch in product(config.models, config.sizes, config.batches):
        frames = read_frames(video, size, config.clip_length)
        pixel_count = batch * frames[0][0].numel()
        _, probe_state = create_model(name)(torch.zeros(1, 3, 100, 100))
        state_mb = pixel_count * count_state_bytes(probe_state) / 100**2 / 1e6
        milliseconds = {}
        for interface in config.interfaces:
            default_budget_mb = config.state_budget_mb[
                "eager" if interface in EAGER_INTERFACES else "compiled"
            ]
            if state_mb > config.state_budget_mb.get(interface, default_budget_mb):
                continue
            if interface in INTERFACES:
                batches = [frame.repeat(batch, 1, 1, 1) for frame in frames]
                milliseconds[interface] = measure_interface(interface, name, batches, config)
            elif batch == 1:
                frame_count = 12 + 10_000_000 // pixel_count
                milliseconds[interface] = measure_command_line(name, video, size, frame_count)
        if milliseconds:
            row: Row = {"Model": name, "Size": size, "Batch": batch}
            yield row | {interface: 1e6 * value / pixel_count for interface, value in milliseconds.items()}


def main() -> None:
    video, output_directory, config = parse_arguments("matrix", __doc__)
    write_report(measure_matrix(video, config), output_directory / "matrix")


if __name__ == "__main__":
    main()
