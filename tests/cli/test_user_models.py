import sys
from pathlib import Path
from uuid import uuid4

import pytest

import torchbgs
from tests.dataset_fixtures import write_sequence
from torchbgs.cli.main import main

SOURCE = """
import torchbgs

class GMM(torchbgs.ViBe):
    def __init__(self, label="mine", **settings):
        super().__init__(**settings)
        self.label = label
"""


@pytest.fixture
def module_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_sequence(tmp_path / "video", count=4)
    name = f"models_{uuid4().hex}"
    Path(f"{name}.py").write_text(SOURCE)
    return name


def run_evaluate(arguments):
    return main(["evaluate", "video", "--out", "out", "--overwrite", "compile=false", *arguments.split()])


def test_saved_model_is_not_imported_or_mistaken_for_a_builtin(module_name, capsys):
    model_class = type("UnknownModel", (torchbgs.GMM,), {"__module__": module_name})
    model = model_class()
    model_class.__name__ = "GrimsonGMM"
    torchbgs.save_model(model, "saved")
    model_class.__name__ = "UnknownModel"  # as in a process that has not defined the class
    assert run_evaluate("--weights saved") == 1
    assert f"model={module_name}.GrimsonGMM" in capsys.readouterr().err and module_name not in sys.modules


def test_user_class_and_builtin_of_one_name_both_load(module_name):
    assert run_evaluate(f"model={module_name}.GMM model.samples=4") == 0
    for model in (sys.modules[module_name].GMM("a", samples=4), torchbgs.GMM()):
        torchbgs.save_model(model, "saved")
        loaded = torchbgs.load_model("saved")
        assert (type(loaded), loaded.settings()) == (type(model), model.settings())


@pytest.mark.parametrize("text", ["model: {}", "model:\n  _target_: {}", "defaults:\n  - model: {}"])
def test_config_file_needs_the_model_on_the_command_line(module_name, capsys, text):
    Path("settings.yaml").write_text(text.format(f"{module_name}.GMM"))
    assert run_evaluate("--config settings.yaml") == 1
    assert "cannot import code" in capsys.readouterr().err and module_name not in sys.modules
    assert run_evaluate(f"--config settings.yaml model={module_name}.GMM") == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model=no_such_module.Model", "cannot import model=no_such_module.Model"),
        ("model={}.Missing", "no BackgroundModel subclass named Missing"),
        ("model=pathlib.Path", "no BackgroundModel subclass named Path"),
        ("model={}.GMM model.history=3", ".GMM takes threshold, samples"),
    ],
)
def test_user_error_prints_one_line(module_name, capsys, arguments, message):
    assert run_evaluate(arguments.format(module_name)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_segment_does_not_skip_the_results_of_an_edited_model(module_name, capsys):
    arguments = ["segment", "video/input", "--out", "out", f"model={module_name}.GMM", "compile=false"]
    assert main(arguments) == main(arguments) == 0
    Path(f"{module_name}.py").write_text(SOURCE.replace("ViBe", "KDE"))
    assert main(arguments) == 1
    assert "different settings (model_source)" in capsys.readouterr().err


def test_missing_background_method_is_reported_before_the_run(module_name, capsys):
    Path(f"{module_name}.py").write_text(f"{SOURCE}    background = torchbgs.BackgroundModel.background")
    assert (
        main(["segment", "video/input", "--out", "out", f"model={module_name}.GMM", "background=true"]) == 1
    )
    assert "which GMM lacks" in capsys.readouterr().err and not Path("out").exists()
