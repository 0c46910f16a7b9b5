"""`torchbgs evaluate -m`: run the jobs that have no results yet with a Hydra launcher, and rank all."""

import re
import shutil
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from torchbgs.cli.config import (
    CONFIG_MODULE,
    explain_unknown_keys,
    register_arguments,
    validate_saved_model_overrides,
    write_config,
)
from torchbgs.cli.errors import format_error, report_error
from torchbgs.cli.overrides import quote_value
from torchbgs.cli.sweep.jobs import plan_jobs
from torchbgs.cli.sweep.reports import CURVES_NAME, REPORT_NAMES, rank_runs, write_reports
from torchbgs.cli.sweep.runs import (
    ERROR_NAME,
    KEY_NAME,
    RUNS_NAME,
    Run,
    assign_run_numbers,
    list_run_directories,
)
from torchbgs.cli.user_models import import_user_model, list_user_model_names
from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.io.tables import write_text

# The last name marks the others as results, as opposed to files of the user.
SWEEP_NAMES = (*REPORT_NAMES, CURVES_NAME, RUNS_NAME)

Task = Callable[[DictConfig, AbstractContextManager[Path]], object]
StageOutput = Callable[[Sequence[str], bool], AbstractContextManager[Path]]


def _run_task(task: Task, config: DictConfig) -> None:
    """Run one job. An exception is written to its directory, so that the sweep continues."""
    directory, overrides = Path(HydraConfig.get().runtime.output_dir), HydraConfig.get().overrides.task
    try:
        for name in list_user_model_names(overrides):  # a launcher's process has not imported it
            import_user_model(name)
        validate_saved_model_overrides(config, overrides)
        task(config, nullcontext(directory))
    except Exception as error:
        write_text(directory / ERROR_NAME, f"{format_error(error)}\n\n{traceback.format_exc()}")
        with suppress(OmegaConfBaseException):  # the error may be an unresolvable interpolation
            write_config(directory / "config.yaml", config)


def _launch_runs(
    task: Task, runs: Sequence[Run], overrides: list[str], runs_directory: Path
) -> Exception | None:
    """Run `runs` in numbered subdirectories of `runs_directory`, and return the launcher's error, if any."""
    engine: Any = GlobalHydra.instance().hydra
    overrides = [*overrides, f"hydra.sweep.dir={quote_value(runs_directory.absolute())}"]
    config = engine.compose_config("evaluate", overrides, RunMode.MULTIRUN)
    context = HydraContext(engine.config_loader, Callbacks(config))
    context.callbacks.on_multirun_start(config=config, config_name="evaluate")
    launcher = Plugins.instance().instantiate_launcher(context, partial(_run_task, task), config)
    for run in runs:
        write_text(runs_directory / str(run.number) / KEY_NAME, run.job.key)
    job_overrides = [[*run.job.overrides, f"hydra.sweep.subdir='{run.number}'"] for run in runs]
    batch_size = config.hydra.sweeper.max_batch_size or len(runs)
    try:
        for start in range(0, len(runs), batch_size):
            launcher.launch(job_overrides[start : start + batch_size], start)
    except Exception as error:  # a killed worker ends the sweep; finished jobs are still ranked
        if not any(runs_directory.glob("*/.hydra")):
            shutil.rmtree(runs_directory, ignore_errors=True)
            raise
        return error
    context.callbacks.on_multirun_end(config=config, config_name="evaluate")
    return None


def _merge_runs(staging_directory: Path, directory: Path, runs: Sequence[Run]) -> None:
    """Move the new runs beside the finished ones in `directory`, and delete the failed runs and old reports."""
    finished_names = {str(run.number) for run in runs if run.is_finished}
    for path in list_run_directories(directory / RUNS_NAME):
        if path.name not in finished_names:
            shutil.rmtree(path)
    for path in list((staging_directory / RUNS_NAME).glob("*")):
        target = directory / RUNS_NAME / path.name
        if target.exists():  # a launcher's logs
            shutil.copytree(path, target, dirs_exist_ok=True)
        else:
            path.rename(target)
    shutil.rmtree(staging_directory / RUNS_NAME, ignore_errors=True)
    for name in SWEEP_NAMES[:-1]:
        (directory / name).unlink(missing_ok=True)


def run_sweep(
    task: Task,
    overrides: list[str],
    videos: Sequence[LabelledVideo],
    directory: Path,
    stage_output: StageOutput,
) -> int:
    """Run `task` for each combination of `overrides` that `directory` lacks, then write and print the ranking.

    Args:
        task: called with a config and a context manager that yields the job's directory.
        overrides: Hydra overrides, including sweeps.
        videos: the videos that `task` scores.
        directory: the output directory.
        stage_output: called with the names to replace and the `overwrite` setting; yields a staging directory.

    Returns:
        The exit status.

    Raises:
        FileExistsError: if `directory` holds results that this sweep would discard, and `overwrite` is false.
        ValueError: if any job failed. The ranking is written first.
    """
    overrides = [
        "hydra/job_logging=none",
        "hydra/hydra_logging=none",
        *overrides,
        "hydra.output_subdir=.hydra",
    ]
    register_arguments(overrides)
    with hydra.initialize_config_module(CONFIG_MODULE, "evaluate", version_base="1.3"):
        engine: Any = GlobalHydra.instance().hydra
        # The arguments of a model or refinement are valid only with each job's own choice.
        shared_overrides = [item for item in overrides if not re.match(r"[+~]*(model|refine)\.", item)]
        with explain_unknown_keys("evaluate", shared_overrides):
            config = engine.compose_config("evaluate", shared_overrides, RunMode.MULTIRUN)
        jobs = plan_jobs(config, overrides, engine.config_loader, videos)
        is_extension = not config.overwrite and (directory / RUNS_NAME).is_dir()
        with stage_output(() if is_extension else SWEEP_NAMES, config.overwrite) as staging_directory:
            runs = assign_run_numbers(
                jobs, list_run_directories(directory / RUNS_NAME) if is_extension else []
            )
            new_runs = [run for run in runs if not run.is_finished]
            if is_extension:
                print(f"{len(runs) - len(new_runs)} of {len(runs)} runs finished before")
            launcher_error = None
            if new_runs:
                launcher_error = _launch_runs(task, new_runs, shared_overrides, staging_directory / RUNS_NAME)
            parents = {True: directory / RUNS_NAME, False: staging_directory / RUNS_NAME}
            ranked = rank_runs([(run, parents[run.is_finished] / str(run.number)) for run in runs])
            print(write_reports(ranked, staging_directory))
            if is_extension:
                _merge_runs(staging_directory, directory, runs)
    if launcher_error:
        report_error(OSError(format_error(launcher_error)), "the sweep stopped early")
    if failure_count := sum(each.error is not None for each in ranked):
        raise ValueError(f"{failure_count} of {len(ranked)} runs failed")
    return int(launcher_error is not None)
