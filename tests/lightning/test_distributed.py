import pytest
from lightning_utilities.core.rank_zero import rank_zero_only as utilities_rank_zero_only
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import rank_zero_only

from torchbgs.lightning.distributed import get_shard_indices, make_trainer


@pytest.mark.parametrize(
    ("costs", "expected"),
    [([1, 9, 3, 4], [[1], [3, 2, 0]]), ([0, 0, 0], [[0, 2], [1]]), ([5], [[0], []])],
)
def test_shards_are_balanced_and_disjoint(costs, expected):
    assert [get_shard_indices(costs, rank, 2) for rank in range(2)] == expected


SRUN = {"SLURM_PROCID": "1", "SLURM_LOCALID": "1", "SLURM_NODEID": "0", "SLURM_STEP_ID": "0"}
BATCH_SCRIPT = {"SLURM_PROCID": "0", "ENVIRONMENT": "BATCH"}


@pytest.mark.parametrize(
    ("task_count", "variables", "devices", "expected_rank", "is_external"),
    [
        (4, {}, 1, 0, False),
        (4, SRUN, 1, 0, False),
        (1, {}, 2, 0, False),
        (1, SRUN, 2, 0, False),
        (2, BATCH_SCRIPT, 2, 0, False),
        (2, SRUN | {"SLURM_NTASKS_PER_NODE": "2"}, 2, 1, True),
    ],
)
def test_slurm_provides_the_ranks_only_if_srun_started_them(
    monkeypatch, task_count, variables, devices, expected_rank, is_external
):
    monkeypatch.setattr(rank_zero_only, "rank", 0)  # DDPStrategy sets these globals
    monkeypatch.setattr(utilities_rank_zero_only, "rank", 0)
    for name, value in {"SLURM_NTASKS": str(task_count), **variables}.items():
        monkeypatch.setenv(name, value)
    trainer = make_trainer(devices=devices)
    assert (trainer.world_size, trainer.global_rank) == (devices, expected_rank)
    assert isinstance(getattr(trainer.strategy, "cluster_environment", None), SLURMEnvironment) == is_external


def test_task_count_mismatch_is_rejected(monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", **SRUN}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match="must equal the 4 task"):
        make_trainer(devices=2)


def test_strategy_options_are_kept():
    strategy = DDPStrategy(process_group_backend="gloo", find_unused_parameters=True)
    assert make_trainer(devices=2, strategy=strategy).strategy is strategy
    named = make_trainer(devices=2, strategy="ddp_find_unused_parameters_true").strategy
    assert (named._ddp_kwargs, named._start_method) == ({"find_unused_parameters": True}, "spawn")
    assert make_trainer(devices=2, strategy="ddp_fork").strategy._start_method == "fork"
