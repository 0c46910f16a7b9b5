import csv
import json
from pathlib import Path

import pytest

from tests.dataset_fixtures import create_scene, write_images, write_sequence
from torchbgs.cli.main import main


@pytest.fixture(autouse=True)
def create_datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torchbgs.cli.sweep.reports.write_bar_chart", lambda *_: None)  # for speed
    for name in ("day/yard", "night/gate"):
        write_sequence(tmp_path / name, count=6)
        write_images(tmp_path / "other_50%" / name, "bin{:06d}.png", create_scene(count=6)[1])


def run_evaluate(arguments):
    return main(["evaluate", "day", "night", "--out", "out", "compile=false", *arguments.split()])


def read_csv(name):
    with Path("out", name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def get_inode(number):
    return Path(f"out/sweep-runs/{number}/scores.json").stat().st_ino


def test_added_value_runs_alone_and_nothing_is_discarded(capsys):
    assert run_evaluate("-m model=gmm model.threshold=400,-1") == 1
    inode = get_inode(0)
    Path("out/sweep-runs/2027").mkdir()
    assert run_evaluate("-m model=gmm model.threshold=1e-5,400 batch_size=2") == 0
    assert "1 of 2 runs finished before" in capsys.readouterr().out and get_inode(0) == inode
    assert {row["Run"]: row["model.threshold"] for row in read_csv("ranking.csv")} == {
        "0": "400",
        "1": "1e-05",
    }
    assert "1e-05" in Path("out/categories.md").read_text() and Path("out/sweep-runs/2027").exists()
    assert not list(Path("out").glob("**/error.txt")) and not Path("out/UNFINISHED").exists()

    assert run_evaluate("-m model=gmm model.threshold=400") == 1
    write_sequence(Path("day/yard"), count=7)
    assert run_evaluate("-m model=gmm model.threshold=1e-5,400") == 1
    assert capsys.readouterr().err.count("--overwrite") == 2 and get_inode(0) == inode


def test_predictions_are_ranked_once_beside_the_models():
    assert run_evaluate("-m model=gmm model.threshold=9,16 --predictions other_50%") == 0
    best, *others = read_csv("categories.csv")
    assert best == {
        "Method": "other_50%",
        "model.threshold": "",
        "day": "1.0",
        "night": "1.0",
        "Overall": "1.0",
    }
    assert [(row["Method"], row["model.threshold"]) for row in others] == [("gmm", "9"), ("gmm", "16")]
    assert r"other\_50\%" in Path("out/categories.tex").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m model=gmm,vibe model.history=100,200", "'model.history': model=vibe takes threshold, samples, "),
        ("-m model=gmm,vibe model.history=100", "'model.history': model=vibe takes threshold, samples, "),
        ("-m model=gmm,vibe refine.size=1", "'refine.size': refine=none takes none"),
        ("-m model=gmm,vibe stride=1", "there is no setting 'stride': see --help"),
        ("-m model=vibe model.history=100", "'model.history': model=vibe takes threshold, samples, "),
        ("model=gmm predictions=other_50%", "drop model=gmm"),
        ("predictions=missing", "must be a directory"),
        ("model=gmm downscale=0", "downscale"),
        ("model=gmm masks=maybe", "masks must be"),
    ],
)
def test_user_error_prints_one_line(capsys, arguments, message):
    assert run_evaluate(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(Path().glob("out/*"))


def test_overwrite_replaces_only_images_of_an_earlier_run(capsys):
    assert run_evaluate("model=gmm masks=true curves=true") == 0
    best = json.loads(Path("out/scores.json").read_text())["best_threshold"]
    assert f"threshold={best['threshold']:g}" in capsys.readouterr().out
    overall = [float(row["F-measure"]) for row in read_csv("curves.csv") if row["Video"] == "Overall"]
    assert max(overall) == best["f_measure"] and Path("out/masks/day/yard/bin000001.png").exists()
    assert run_evaluate("predictions=out/masks --overwrite") == 1
    assert run_evaluate("model=gmm --overwrite") == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["config.yaml", "scores.csv", "scores.json"]
    Path("out/masks").mkdir()
    assert run_evaluate("model=gmm masks=true --overwrite") == 1
    assert run_evaluate("model=gmm --overwrite") == 0 and Path("out/masks").exists()


def test_swept_models_share_a_setting_that_the_default_model_lacks():
    assert run_evaluate("-m model=gmm,grimson model.modes=2") == 0
    assert all("modes: 2" in Path(f"out/sweep-runs/{number}/config.yaml").read_text() for number in (0, 1))
