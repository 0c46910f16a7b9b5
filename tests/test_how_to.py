"""The commands and examples of the how-to pages run as written, in order."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.dataset_fixtures import create_scene, write_images, write_sequence
from tests.video_fixtures import write_video
from torchbgs import Stream, load_model
from torchbgs.cli.main import main
from torchbgs.export import load_torchscript

ROOT = Path(__file__).parents[1]


def run_page(name):
    """Return the examples' variables, and the output of the last command that is not `torchbgs`."""
    variables, output = {}, ""
    environment = os.environ | {"TORCH": str(Path(torch.__file__).parent)}
    blocks = re.findall(
        r"^```(sh|python)\n(.*?)^```", (ROOT / "docs" / name).read_text(), re.DOTALL | re.MULTILINE
    )
    for language, text in blocks:
        if file_name := re.match(r"# (\w+\.py)\n", text):
            Path(file_name[1]).write_text(text)
        elif language == "python":
            exec(text, variables)
        else:
            for command in text.replace("\\\n", "").splitlines():
                if command.startswith("torchbgs "):
                    assert main(shlex.split(command)[1:]) == 0, command
                else:
                    output = subprocess.check_output(command, shell=True, env=environment, text=True)
    return variables, output


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++ on Linux")
def test_deployed_files_continue_the_saved_stream():
    write_sequence(Path("yard"))
    write_video(Path("yard.mp4"), create_scene()[0])
    Path("examples").symlink_to(ROOT / "examples")
    torch.manual_seed(0)
    variables, output = run_page("how-to-deploy.md")
    expected = Stream.load("results/yard/stream.safetensors", compile=False).segment_clip(variables["frames"])
    assert torch.equal(variables["masks"], expected) and expected[0].any() and not expected.all()
    assert int(output.split()[0]) == pytest.approx(expected.sum().item(), rel=0.001)


def test_comparison_ranks_a_user_model_and_predictions(capsys):
    for name in ("cdnet/baseline/highway", "cdnet/shadow/busStation", "sbi/Board"):
        write_sequence(Path(name), count=6)
        write_images(Path("mog2", name.removeprefix("cdnet/")), "bin{:06d}.png", create_scene(count=6)[1])
    run_page("how-to-compare.md")
    assert "2 of 3 runs finished before" in capsys.readouterr().out
    with open("paper/categories.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["Method", "baseline", "shadow", "Overall"] and rows[0]["Method"] == "mog2"
    assert {row["Method"] for row in rows} == {"mog2", "my_models.RunningMean", "gmm", "vibe"}
    assert (
        Path("paper/ranking-curves.png").exists()
        and Path("final/masks/shadow/busStation/bin000001.png").exists()
    )
    assert (
        load_torchscript("running_mean.pt").model.threshold
        == load_model("fitted/model.safetensors").threshold
        < 20
    )
