from tests.video_fixtures import read_masks
from torchbgs.cli.main import main


def test_runs_twice_in_the_default_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torchbgs.cli.demo.FRAME_COUNT", 12)
    assert main(["demo", "compile=false"]) == 0
    assert read_masks(tmp_path / "torchbgs-demo/demo")[-1].any()
    assert main(["demo", "model=gmm", "stride=2", "compile=false"]) == 0
    assert len(read_masks(tmp_path / "torchbgs-demo/demo")) == 6


def test_foreign_files_are_preserved(tmp_path):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/overlay.mp4").write_text("mine")
    assert main(["demo", "--out", str(tmp_path), "compile=false"]) == 1
    assert (tmp_path / "demo/overlay.mp4").read_text() == "mine"
