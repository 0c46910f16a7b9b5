"""Every speed measurement beside its target, with the processor, the card and the library versions.

    python -m experiments.benchmark VIDEO --out DIR [preset=quick] [sections=[steps,interfaces]]

It runs `speed`, `matrix`, `segment_speed` and `gpu_speed` as conf/benchmark.yaml describes, prints the tables, and
writes them to DIR/benchmark.md and DIR/*.csv. BGSLibrary's rows need `pybgs`.
"""

import multiprocessing
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import cv2
import torch
from omegaconf import DictConfig, OmegaConf

from experiments import matrix, segment_speed, speed
from experiments.timing import compose_experiment, parse_arguments
from torchbgs.io.tables import format_table, write_csv, write_text

Row = dict[str, Any]
Tables = Iterator[tuple[str, list[Row]]]
Measure = Callable[[Path, DictConfig], Iterable[Row]]
AVX2_ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
}


def describe_machine() -> str:
    capabilities = torch.cpu.get_capabilities()
    processor = capabilities.get("cpu_name") or platform.processor() or platform.machine()
    names = ("torchbgs", "torch", "numpy", "av", "bgslibrary", "triton")
    versions = {name: each.version for name in names for each in metadata.distributions(name=name)}
    versions |= {"torch": torch.__version__, "OpenCV": cv2.__version__, "Python": platform.python_version()}
    return (
        f"- Processor: {processor}, {os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}\n"
        f"- Card: {torch.cuda.get_device_name() if torch.cuda.is_available() else 'none'}\n"
        f"- Libraries: {', '.join(f'{name} {version}' for name, version in versions.items())}"
    )


def collect_rows(measure: Measure, video: Path, config: DictConfig) -> list[Row]:
    return list(measure(video, config))


def run_in_process(
    measure: Measure, video: Path, config: DictConfig, environment: dict[str, str]
) -> list[Row]:
    """Run `measure` in a new process, because the vector ISA and BGSLibrary's OpenMP runtime are process-wide."""
    with (
        patch.dict(os.environ, environment),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(collect_rows, measure, video, config).result()


def override_config(name: str, overrides: Any, *defaults: str) -> Any:
    return OmegaConf.merge(
        compose_experiment(name, defaults), OmegaConf.to_container(overrides, resolve=True)
    )


def compare_to_target(value: float, minimum: float | None = None, maximum: float | None = None) -> Row:
    if minimum is not None:
        return {"Target": f"at least {minimum:g}", "Met": "yes" if value >= minimum else "no"}
    return (
        {}
        if maximum is None
        else {"Target": f"at most {maximum:g}", "Met": "yes" if value <= maximum else "no"}
    )


def measure_steps(video: Path, config: DictConfig) -> Tables:
    native_isa = torch.backends.cpu.get_cpu_capability()
    environments: dict[str, dict[str, str]] = {native_isa: {}}
    if config.avx2 and native_isa == "AVX512":
        environments["AVX2"] = AVX2_ENVIRONMENT
    rows: list[Row] = []
    for isa, environment in environments.items():
        for case in config.cases:
            for result in run_in_process(
                speed.measure_suite,
                video,
                override_config("speed", case, "colour=[true]", "threads=[1]"),
                environment,
            ):
                keys = ("Size", "Threads", "Method", "ms a frame", "Against", "Speed")
                row: Row = {"ISA": isa} | {key: result[key] for key in keys}
                if row["Method"] == row["Against"]:  # a baseline, or a model whose peer is not installed
                    rows.append(row | {"Against": None, "Speed": None})
                else:
                    rows.append(row | compare_to_target(row["Speed"], config.min_speed.get(row["Method"])))
    yield "Steps against peers, in colour", rows

    times = {(row["Size"], row["ISA"], row["Threads"], row["Method"]): row["ms a frame"] for row in rows}
    scaling_rows = []
    for (size, isa, threads, name), milliseconds in times.items():
        reference = times.get(("1920x1080", isa, threads, name))
        if size == "3840x2160" and reference and name.islower():  # peers are named by class
            row = {"ISA": isa, "Threads": threads, "Method": name, "Ratio": milliseconds / reference / 4}
            scaling_rows.append(row | compare_to_target(row["Ratio"], maximum=config.max_4k_ratio))
    yield "Time per pixel at 4K over 1080p", scaling_rows


def measure_interfaces(video: Path, config: DictConfig) -> Tables:
    matrix_config = override_config("matrix", config.matrix)
    matrix_config.interfaces = list(dict.fromkeys(["stream", *config.baselines.values(), *config.baselines]))
    rows = []
    for result in run_in_process(matrix.measure_matrix, video, matrix_config, {}):
        for name, baseline in config.baselines.items():
            row = {
                "Model": result["Model"],
                "Size": result["Size"],
                "Interface": name,
                "ns a pixel": result[name],
            }
            row |= {"Over a running stream": result[name] / result["stream"], "Against": baseline}
            row["Ratio"] = result[name] / result[baseline]
            rows.append(row | compare_to_target(row["Ratio"], maximum=config.max_ratio))
    yield "Interfaces against a compiled Stream", rows


def measure_segment(video: Path, config: DictConfig) -> Tables:
    with TemporaryDirectory() as directory:
        path = Path(directory, "looped.mp4")
        segment_speed.write_looped_video(video, path, config.frames, config.size)
        rows = [
            row | compare_to_target(row["Speed"], None if row["Program"] == "OpenCV" else config.min_speed)
            for row in segment_speed.compare_with_opencv(
                path, config.frames, config.models, config.outputs, config.repeats
            )
        ]
    yield f"Segment against OpenCV, {config.frames} frames of {config.size}", rows


def measure_scan(video: Path, config: DictConfig) -> Tables:
    rows = []
    for case in config.cases:
        with TemporaryDirectory() as directory:
            path = Path(directory, "looped.mp4")
            segment_speed.write_looped_video(video, path, case.frames, config.size, case.b_frames)
            for result in segment_speed.compare_scan(path, config.repeats):
                row = {"Frames": case.frames, "B-frames": "yes" if case.b_frames else "no"} | result
                maximum = config.max_ratio if row["Program"] == "scan" else None
                rows.append(row | compare_to_target(row["Wall ratio"], maximum=maximum))
    yield f"Scan against decoding, {config.size}", rows


def measure_gpu(_: Path, config: DictConfig) -> Tables:
    if torch.cuda.is_available():
        command = [sys.executable, "-m", "experiments.gpu_speed", *config.models, "--shapes", *config.shapes]
        output = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
        yield "GPU steps", [{"Result": line} for line in output.splitlines()]


SECTIONS = {
    "steps": measure_steps,
    "interfaces": measure_interfaces,
    "segment": measure_segment,
    "scan": measure_scan,
    "gpu": measure_gpu,
}


def main() -> None:
    video, output_directory, config = parse_arguments("benchmark", __doc__)
    if unknown_names := [name for name in config.sections if name not in SECTIONS]:
        raise ValueError(f"sections must be among {list(SECTIONS)}, got {unknown_names}.")
    parts = [f"{describe_machine()}\n- Video: {video.name}"]
    print(parts[0], flush=True)
    for name in config.sections:
        for index, (title, rows) in enumerate(SECTIONS[name](video, config[name])):
            if rows:
                parts.append(f"\n## {title}\n\n{format_table(rows, markdown=True)}")
                print(parts[-1], flush=True)
                write_csv(output_directory / f"{name}{f'-{index + 1}' if index else ''}.csv", rows)
                write_text(output_directory / "benchmark.md", "\n".join(parts))


if __name__ == "__main__":
    main()
