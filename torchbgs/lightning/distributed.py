"""Trainers, and the sharding of work over their ranks."""

import logging
import multiprocessing
import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy, StrategyRegistry
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from torchbgs.pipeline.failures import Terminated, raise_interrupt

RANK_SHUTDOWN_TIMEOUT = 20  # seconds for a spawned rank to close its outputs


@contextmanager
def suppress_lightning_logs() -> Iterator[None]:
    """Hide Lightning's informational logs and warnings."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", module="pytorch_lightning")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels):
                logger.setLevel(level)


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """Raise `KeyboardInterrupt` or `Terminated` where a `Trainer` raises `SystemExit`, with status 0 on SIGTERM."""
    try:
        yield
    except SIGTERMException:
        raise Terminated from None
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.default_int_handler)  # Lightning leaves it ignored
            raise error.__context__ from None
        raise


def _list_plugins(options: dict[str, Any]) -> list[Any]:
    """Return the trainer's plugins, which override Slurm's environment unless `srun` started the ranks."""
    plugins = options.get("plugins") or []
    plugins = plugins if isinstance(plugins, list) else [plugins]
    environments = [*plugins, getattr(options.get("strategy"), "cluster_environment", None)]
    has_environment = any(isinstance(item, ClusterEnvironment) for item in environments)
    if has_environment or TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return plugins
    local_options = {key: options[key] for key in ("accelerator", "devices", "num_nodes") if key in options}
    local = Trainer(**local_options, plugins=LightningEnvironment(), barebones=True)
    rank_count, task_count = local.num_devices * local.num_nodes, int(os.environ["SLURM_NTASKS"])
    is_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    started_count = task_count if "SLURM_PROCID" in os.environ and not is_batch_script else 1
    if rank_count == 1 or started_count == local.num_nodes == 1:
        return [*plugins, LightningEnvironment()]
    if started_count != rank_count:
        raise ValueError(
            f"trainer.devices * trainer.num_nodes must equal the {started_count} task(s) that srun started, "
            f"got {rank_count}"
        )
    return plugins


@suppress_lightning_logs()
def make_trainer(**options: Any) -> Trainer:
    """Create a `Trainer` that writes no files.

    Args:
        **options: arguments of `Trainer`. The default is one CPU process. A `Strategy` instance is used
            unchanged; a DDP strategy that is given by name spawns its ranks, unless a cluster has started them.

    Raises:
        ValueError: if Lightning rejects the options.
    """
    defaults: dict[str, Any] = {
        "accelerator": "cpu",
        "devices": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
        "inference_mode": False,
        "use_distributed_sampler": False,
    }
    strategy = options.get("strategy", "auto")
    if getattr(strategy, "accelerator", None):
        defaults["accelerator"] = "auto"  # Lightning rejects an accelerator that is set twice
    options = defaults | options
    try:
        options["plugins"] = _list_plugins(options)
        trainer = Trainer(**options)
        if not isinstance(strategy, str) or not isinstance(trainer.strategy, DDPStrategy):
            return trainer
        arguments = dict(StrategyRegistry[strategy]["init_params"]) if strategy in StrategyRegistry else {}
        cluster = trainer.strategy.cluster_environment
        if cluster is not None and cluster.creates_processes_externally:
            arguments["start_method"] = "popen"
        elif arguments.get("start_method", "popen") == "popen":
            arguments["start_method"] = "spawn"  # "popen" re-executes the command, which would repeat a sweep
        # A rank with short videos waits in the final gather until the others finish.
        options["strategy"] = DDPStrategy(**arguments, timeout=timedelta(days=7))
        return Trainer(**options)
    except (MisconfigurationException, RuntimeError) as error:
        raise ValueError(f"trainer: {error}") from error


def get_shard_indices(costs: Sequence[float], rank: int, world_size: int) -> list[int]:
    """Assign each item, by descending cost, to the rank with the lowest total so far.

    Args:
        costs: the estimated cost of each item; 0 if unknown.
        rank: the rank whose shard is returned.
        world_size: the number of ranks.

    Returns:
        The indices of the items of `rank`, by descending cost.
    """
    shards: list[list[int]] = [[] for _ in range(world_size)]
    totals = [0.0] * world_size
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        target = min(range(world_size), key=lambda other: (totals[other], len(shards[other])))
        shards[target].append(index)
        totals[target] += costs[index] or max(costs)
    return shards[rank]


def _stop_spawned_ranks(trainer: Trainer) -> None:
    """Terminate the ranks that are still running after an interrupt, and wait for them."""
    processes = getattr(trainer.strategy.launcher, "procs", [])
    processes = [process for process in processes if isinstance(process, BaseProcess)]
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(RANK_SHUTDOWN_TIMEOUT)
        process.kill()


class GatheringModule(LightningModule):
    """A test loop in which each rank fills `results`, and all ranks end with their union."""

    def __init__(self) -> None:
        super().__init__()
        self.results: dict[Any, Any] = {}
        self.results_path: Path | None = None

    def setup(self, stage: str) -> None:
        if multiprocessing.parent_process():  # a spawned rank does not inherit the warning filters
            warnings.filterwarnings("ignore", module="pytorch_lightning")

    def on_test_start(self) -> None:
        self.results = {}
        if (
            self.trainer.world_size > 1
        ):  # Lightning's handler blocks in a collective; it is restored afterwards
            signal.signal(signal.SIGTERM, raise_interrupt)
            signal.signal(signal.SIGINT, raise_interrupt)

    def on_test_end(self) -> None:
        if self.trainer.world_size == 1:
            return
        shards: list[Any] = [None] * self.trainer.world_size
        torch.distributed.all_gather_object(shards, self.results)
        self.results = {key: value for shard in shards for key, value in shard.items()}
        if self.results_path and self.trainer.is_global_zero:
            self.results_path.write_bytes(pickle.dumps(self.results))

    @suppress_lightning_logs()
    @propagate_interrupts()
    def gather_results(self, trainer: Trainer, data: LightningDataModule | None = None) -> dict[Any, Any]:
        """Run the test loop and return `results`, which spawned ranks pass back in a private file."""
        with TemporaryDirectory() as directory:
            self.results_path = path = Path(directory, "results")
            try:
                trainer.test(self, datamodule=data, verbose=False)
            finally:
                self.results_path = None
                _stop_spawned_ranks(trainer)
            if trainer.received_sigterm:  # Lightning ignores it during the last batch
                raise Terminated
            return pickle.loads(path.read_bytes()) if path.exists() else self.results


class _MapModule(GatheringModule):
    def __init__(
        self, function: Callable[[Any, torch.device], Any], items: Sequence[Any], costs: Sequence[float]
    ) -> None:
        super().__init__()
        self.function, self.items, self.costs = function, items, costs

    def test_dataloader(self) -> Iterator[int]:
        yield from get_shard_indices(self.costs, self.global_rank, self.trainer.world_size)

    def test_step(self, index: int) -> None:
        self.results[index] = self.function(self.items[index], self.device)


def map_over_ranks[Item, Result](
    function: Callable[[Item, torch.device], Result],
    items: Sequence[Item],
    costs: Sequence[float],
    trainer: Trainer,
) -> list[Result]:
    """Call `function(item, device)` once for each item, on one of the trainer's ranks.

    Args:
        function: must be picklable, like the items and its results.
        items: the work items.
        costs: the estimated cost of each item, which balances the ranks.
        trainer: provides the ranks and their devices.

    Returns:
        The results in the order of `items`.
    """
    results = _MapModule(function, items, costs).gather_results(trainer)
    return [results[index] for index in range(len(items))]
