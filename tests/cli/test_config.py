import inspect

import pytest
import torch
from hydra.errors import HydraException
from safetensors.torch import save_file

import torchbgs
from torchbgs.cli.config import build_model, compose_config, list_targets


@pytest.mark.parametrize("name", list_targets("model"))
def test_every_model_builds_and_exposes_its_arguments(name):
    config = compose_config("segment", [f"model={name}"])
    model = build_model(config)
    assert type(model).__name__ == config.model._target_.split(".")[1]
    if name != "fwfc_paper":
        assert set(inspect.signature(type(model)).parameters) == set(config.model) - {"_target_"}
        assert model.settings() == type(model)().settings()


def test_override_reaches_the_constructor():
    assert build_model(compose_config("segment", ["model=gmm", "model.history=7"])).settings()["history"] == 7


@pytest.mark.parametrize("override", ["model.histroy=7", "refine.weights=x", "strides=2"])
def test_unknown_key_is_rejected(override):
    with pytest.raises(HydraException):
        compose_config("segment", ["model=gmm", override])


def test_foreign_target_is_rejected():
    with pytest.raises(ValueError, match="not a model"):
        build_model(compose_config("segment", ["model._target_=builtins.dict"]))


def test_weights_determine_the_model(tmp_path):
    torchbgs.save_model(torchbgs.GMM(history=7), tmp_path / "fitted")
    weights = f"weights='{tmp_path}/fitted'"
    for compatible in ([], ["model=gmm"]):
        assert build_model(compose_config("segment", [weights, *compatible])).settings()["history"] == 7
    for conflicting in (["model=vibe"], ["model=gmm", "model.history=8"]):
        with pytest.raises(ValueError, match=f"drop {conflicting[-1]}"):
            compose_config("segment", [weights, *conflicting])


@pytest.mark.parametrize(("refine", "other"), [("fitted", "paper"), ("paper", "fitted")])
def test_saved_refinement_is_not_repeated(tmp_path, monkeypatch, refine, other):
    monkeypatch.chdir(tmp_path)
    for name in ("same", "other"):
        save_file(
            {"features.0.weight": torch.randn(64, 3, 3, 3), "features.0.bias": torch.randn(64)},
            f"{name}.safetensors",
        )
    same = [f"refine={refine}", "refine.weights=same.safetensors"]
    torchbgs.save_model(torchbgs.GMM(), "plain")
    torchbgs.save_model(build_model(compose_config("segment", ["weights=plain", *same])), "refined")
    for compatible in ([], same[:1], same):
        assert isinstance(
            build_model(compose_config("segment", ["weights=refined", *compatible])).model, torchbgs.GMM
        )
    for conflicting in (
        ["refine=none"],
        [f"refine={other}"],
        [*same, "refine.k=3"],
        [same[0], "refine.weights=other.safetensors"],
    ):
        with pytest.raises(ValueError, match="drop refine="):
            build_model(compose_config("segment", ["weights=refined", *conflicting]))
