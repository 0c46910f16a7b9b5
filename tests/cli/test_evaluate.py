import csv
import json
from dataclasses import asdict

import pytest
import yaml

import torchbgs
from tests.dataset_fixtures import (
    TREE,
    count_with_loop,
    create_scene,
    write_images,
    write_sequence,
    write_tree,
)
from tests.video_fixtures import truncate_file
from torchbgs.cli.config import compose_config
from torchbgs.cli.evaluate import get_trainer_arguments
from torchbgs.cli.main import main
from torchbgs.pipeline.output_directory import stage_output_directory


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tree(tmp_path / "é, [a]=b")
    return lambda *arguments, dataset="é, [a]=b": main(
        ["evaluate", dataset, "--out", "out", "compile=false", *arguments]
    )


def test_the_output_says_whether_the_scores_are_causal(evaluate, capsys, tmp_path):
    results = []
    for arguments in ([], ["initialization=estimate"], ["initialization=estimate", "batch_size=3"]):
        assert evaluate("model=gmm", "--overwrite", *arguments) == 0
        results.append(json.loads((tmp_path / "out/scores.json").read_text()))
        assert ("(not causal)" if arguments else "(causal)") in capsys.readouterr().out
    assert [result["initialization"] for result in results] == ["first_frame", "estimate", "estimate"]
    assert results[0]["videos"] != results[1]["videos"] == results[2]["videos"]


def test_device_selects_the_trainers_accelerator(evaluate, capsys, monkeypatch):
    assert evaluate("device=cuda:99") == 1
    assert "device=cuda:99 is unavailable" in capsys.readouterr().err
    assert evaluate("device=cuda", "trainer=ddp") == 1
    assert "drop device=" in capsys.readouterr().err
    monkeypatch.setattr("torchbgs.cli.evaluate.validate_device", lambda _: None)
    arguments = get_trainer_arguments(compose_config("evaluate", ["device=cuda:1"]))
    assert (arguments["accelerator"], arguments["devices"]) == ("cuda", [1])


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_outputs_match_a_reference_loop(evaluate, tmp_path, capsys):
    assert evaluate("model=gmm", "model.history=5") == 0
    counts = {name: count_with_loop(torchbgs.GMM(history=5), **options) for name, options in TREE.items()}
    *near, far = (item.f_measure for item in counts.values())
    overall = (sum(near) / 3 + far) / 2
    saved = json.loads((tmp_path / "out/scores.json").read_text())
    assert all(saved["videos"][name].items() >= asdict(counts[name]).items() for name in TREE)
    assert saved["overall"]["f_measure"] == pytest.approx(overall)
    assert float(read_csv(tmp_path / "out/scores.csv")[-1]["F-measure"]) == pytest.approx(overall)
    printed = capsys.readouterr()
    assert printed.out.split()[-1] == f"{overall:.4f}" and printed.err == ""
    assert list_names(tmp_path / "out") == ["config.yaml", "scores.csv", "scores.json"]


def test_overwrite_requires_the_flag_and_a_successful_run(evaluate, tmp_path):
    assert evaluate("model=gmm") == 0
    (tmp_path / "out/model.safetensors").touch()
    earlier = (tmp_path / "out/scores.json").read_bytes()
    assert evaluate("model=gmm", "threshold=1") == 1
    truncate_file(write_sequence(tmp_path / "broken") / "input/in000005.png")
    assert evaluate("model=gmm", "--overwrite", dataset="broken") == 1
    assert (tmp_path / "out/scores.json").read_bytes() == earlier
    assert evaluate("model=gmm", "threshold=1", "--overwrite") == 0
    assert (tmp_path / "out/scores.json").read_bytes() != earlier
    assert list_names(tmp_path / "out") == ["config.yaml", "model.safetensors", "scores.csv", "scores.json"]


def test_locked_output_directory_is_rejected(evaluate, tmp_path, capsys):
    with stage_output_directory(tmp_path / "out", [], overwrite=False) as staging_directory:
        assert evaluate("model=gmm", "--overwrite") == 1
        assert staging_directory.is_dir()
    assert "another run is writing" in capsys.readouterr().err


def test_damaged_video_is_reported_and_excluded_from_the_mean(evaluate, tmp_path, capsys):
    truncate_file(tmp_path / "é, [a]=b/near/b/input/in000005.png")
    assert evaluate("model=gmm") == 1
    printed = capsys.readouterr()
    assert "near/b: read 4 of 7 frames" in printed.err and "only 3 of 4 videos" in printed.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.histroy=1", "model.histroy"),
        ("-m model.histroy=1,2", "model.histroy"),
        ("model.history=1,2", "multirun"),
        ("experiment=models", "-m"),
        ("span=2", "span"),
        ("batch_size=0", "batch_size"),
        ("threshold=nan", "threshold"),
        ("compile=maybe", "compile"),
        ("trainer.accelerator=abacus", "abacus"),
    ],
)
def test_user_error_prints_one_line(evaluate, tmp_path, capsys, arguments, message):
    assert evaluate("model=gmm", *arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    "launcher",
    [
        "basic",
        pytest.param("cores hydra.launcher.n_jobs=2", marks=pytest.mark.slow),
        pytest.param("submitit_local", marks=pytest.mark.slow),
    ],
)
def test_sweep_ranks_runs_and_continues_after_a_failure(evaluate, tmp_path, launcher):
    sweep = f"-m model=gmm model.threshold=400,-1,16 hydra/launcher={launcher}"
    assert evaluate(*sweep.split()) == 1
    best, worse, failed = read_csv(tmp_path / "out/ranking.csv")
    assert [row["Settings"] for row in (best, worse)] == ["model.threshold=16", "model.threshold=400"]
    assert (failed["Rank"], failed["F-measure"]) == ("", "") and "threshold must be" in failed["Error"]
    configs = [yaml.safe_load((tmp_path / f"out/sweep-runs/{run}/config.yaml").read_text()) for run in "012"]
    assert [config["model"]["threshold"] for config in configs] == [400, -1, 16]
    assert list_names(tmp_path / "out") == [
        *("categories.csv", "categories.md", "categories.tex"),
        *("ranking.csv", "ranking.md", "ranking.png", "sweep-runs"),
    ]
    assert evaluate(*sweep.split()[:2]) == 1 and len(read_csv(tmp_path / "out/ranking.csv")) == 3


def test_sweep_refuses_settings_that_a_saved_model_would_ignore(evaluate, tmp_path):
    torchbgs.save_model(torchbgs.GMM(), "saved")
    assert evaluate("-m", "--weights", "saved", "model=gmm", "model.history=5,50") == 1
    assert all("holds its own" in row["Error"] for row in read_csv(tmp_path / "out/ranking.csv"))


@pytest.mark.parametrize(
    "choice", ["hydra/launcher=slurm", "experiment=models", "experiment=refinement", "trainer=gpu"]
)
def test_bundled_configs_compose(choice):
    assert compose_config("evaluate", [choice]).trainer.devices == 1


def test_ground_truth_encoding_is_reported(evaluate, tmp_path, capsys):
    write_images(tmp_path / "é, [a]=b/near/a/groundtruth", "gt{:06d}.png", create_scene()[1] // 255 * 60)
    assert evaluate("model=gmm") == 0
    assert "binary (3 of 4 videos), ids (1 of 4 videos)" in capsys.readouterr().out
    saved = json.loads((tmp_path / "out/scores.json").read_text())
    assert saved["ground_truth"]["near/a"] == {"encoding": "ids", "scored_frames": 10}
    assert saved["videos"]["near/a"]["tp"] == count_with_loop(torchbgs.GMM(), **TREE["near/a"]).tp


def test_overwrite_preserves_the_files_of_the_user(evaluate, tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("config.yaml", "ranking.md"):
        (tmp_path / "out" / name).write_text("model: gmm  # mine")
    assert evaluate("--config", "out/config.yaml") == 0
    assert evaluate("--config", "out/config.yaml", "--overwrite") == 0
    assert evaluate("model=gmm", "threshold=2", "--overwrite") == 0
    assert {(tmp_path / "out" / name).read_text() for name in ("config.yaml", "ranking.md")} == {
        "model: gmm  # mine"
    }
    assert yaml.safe_load((tmp_path / "out/config.resolved.yaml").read_text())["threshold"] == 2


def test_overwrite_replaces_a_sweep_but_not_a_config_in_it(evaluate, tmp_path, capsys):
    assert evaluate("-m", "model=gmm") == 0
    assert evaluate("--config", "out/sweep-runs/0/config.yaml", "--overwrite") == 1
    assert "this run reads" in capsys.readouterr().err
    assert evaluate("model=gmm", "--overwrite") == 0
    assert list_names(tmp_path / "out") == ["config.yaml", "scores.csv", "scores.json"]


@pytest.mark.parametrize("has_results", [False, True])
def test_rerun_after_sigkill(evaluate, tmp_path, has_results):
    (tmp_path / "out/UNFINISHED/sweep-runs").mkdir(parents=True)
    (tmp_path / "out/.lock").touch()
    if has_results:
        (tmp_path / "out/UNFINISHED/sweep-runs/scores.json").touch()
    assert evaluate("model=gmm") == 0
    assert list_names(tmp_path / "out") == ["UNFINISHED-1"] * has_results + [
        "config.yaml",
        "scores.csv",
        "scores.json",
    ]
