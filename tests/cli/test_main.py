import subprocess
import sys

import pytest

from tests.dataset_fixtures import write_sequence
from torchbgs.cli.arguments import parse_arguments
from torchbgs.cli.main import main


def test_help_lists_the_settings_without_loading_torch():
    command = [sys.executable, "-X", "importtime", "-m", "torchbgs", "segment", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(word in result.stdout for word in ("band_fusion", "stride=1", "min_area=", "--roi"))
    assert not {"torch", "pytorch_lightning"} & set(result.stderr.split())


@pytest.mark.parametrize("line", ["a=b.mp4 --out o stride=2 c.mp4", "--out o a=b.mp4 stride=2 c.mp4"])
def test_paths_are_distinguished_from_overrides(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a=b.mp4").touch()
    args, overrides = parse_arguments(["segment", *line.split()])
    assert ([path.name for path in args.inputs], overrides) == (["a=b.mp4", "c.mp4"], ["stride=2"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "a.mp4: No such file"),
        ("model=gnm", "gmm"),
        ("model=gmm model.histroy=3", "model.histroy"),
        ("model=gmm model.histroy=3", "takes history, threshold"),
        ("model=gmm model.history=-1", "history"),
        ("+strides=2", "strides"),
        ("stride=0", "stride"),
        ("stride=1.5", "stride"),
        ("overlay=maybe", "overlay"),
        ("start=3 end=2", "end"),
        ("start=1:99", "start must be seconds, MM:SS or HH:MM:SS"),
        ("--roi 1,2,3", "X,Y,WIDTH,HEIGHT"),
        ("--roi gate:1,2,3,4", "X,Y,WIDTH,HEIGHT"),
        ("--roi (1,2,3,4)", "X,Y,WIDTH,HEIGHT"),
        ("--roi a=1,2,3,4 --roi a=5,6,7,8", "'a' twice"),
        ("clips=true events=false", "requires events=true"),
        ("pre_roll=-1", "pre_roll"),
        ("device=gpu", "device=gpu"),
        ("roi=é.png", "--roi"),
        ("--roi none.png", "none.png"),
        ("--resume none", "none"),
        ("--config none.yaml", "none.yaml"),
    ],
)
def test_user_error_prints_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["segment", "a.mp4", "--out", "out", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("segment a.mp4 --out out --model gmm", "--model"),
        ("fit a b --out out", "one DATASET"),
        ("demo --out out gmm", "gmm is not an option"),
        ("segment a.mp4", "--out"),
    ],
)
def test_malformed_command_exits_with_2(tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_segment_imports_no_lightning_and_evaluate_exits_silently(tmp_path):
    write_sequence(tmp_path / "video")
    script = """
import sys
from torchbgs.cli.main import main
assert main("segment video/input --out masks model=gmm compile=false".split()) == 0
assert "torch" in sys.modules and "pytorch_lightning" not in sys.modules
print("<evaluate>", file=sys.stderr)
assert main("evaluate video --out scores model=gmm compile=false".split()) == 0
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.endswith("<evaluate>\n")
