import json
from pathlib import Path

import pytest
import torch

import torchbgs
from tests.dataset_fixtures import write_sequence
from torchbgs.cli.main import main


@pytest.mark.parametrize("model", ["fwfc", "band_fusion", "fusion_net"])
def test_other_commands_load_what_fit_saves(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    write_sequence(tmp_path / "video", count=16, contrast=30)
    fit = f"fit video --out out model={model} rounds=2 epochs=1 labels=null compile=false".split()
    assert main(fit) == 0
    saved = "out/model.safetensors"
    fitted = torchbgs.load_model(saved)
    start = type(fitted)()
    assert any(not torch.equal(start.get_buffer(name), fitted.get_buffer(name)) for name in start.tunable())
    assert Path(saved).stat().st_size < (1_000_000 if model == "fusion_net" else 10_000)
    assert main(fit) == 1

    history = [float(line.split(",")[1]) for line in Path("out/fit.csv").read_text().splitlines()[1:]]
    assert main(["evaluate", "video", "--out", "out", "--weights", saved, "compile=false"]) == 0
    assert (
        json.loads(Path("out/scores.json").read_text())["overall"]["f_measure"] == max(history) > history[0]
    )
    assert main(["segment", "video/input", "--out", "masks", "--weights", saved, "compile=false"]) == 0
    assert main(["export", "--out", "model.pt", "--weights", saved]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model=vibe", "no weights"),
        ("labels=0", "labels"),
        ("rounds=0", "rounds"),
        ("learning_rate=x", "learning_rate"),
    ],
)
def test_user_error_prints_one_line(tmp_path, capsys, arguments, message):
    video = write_sequence(tmp_path / "video")
    assert (
        main(["fit", str(video), "--out", str(tmp_path / "out"), "model=fwfc", "compile=false", arguments])
        == 1
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.glob("out/*"))
