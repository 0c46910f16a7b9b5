import inspect

import pytest
import torch

from tests.model_factories import MODEL_FACTORIES, RunningMean, create_clips
from torchbgs import GMM, load_model, save_model


def get_other_value(value):
    if isinstance(value, bool):
        return not value
    return value + (3 if value == 1 else 2) if isinstance(value, int) else 0.7 * value


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_the_record_lists_every_constructor_argument(name):
    model = MODEL_FACTORIES[name]()
    # `bgr` is folded into the weights.
    assert model.settings().keys() == inspect.signature(type(model)).parameters.keys() - {"bgr"}


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_an_assignment_equals_construction_or_raises(name):
    video = create_clips(batch=1, frames=8, height=9, width=10)
    for key, value in MODEL_FACTORIES[name]().settings().items():
        if not isinstance(value, int | float):
            continue
        model = MODEL_FACTORIES[name]()
        settings = model.settings() | {key: get_other_value(value)}
        try:
            setattr(model, key, settings[key])
        except AttributeError as error:
            assert f"{key} is fixed at construction" in str(error)
            assert model.settings()[key] == value
        else:
            assert model.settings() == settings
            assert torch.equal(model(video)[0], type(model)(**settings)(video)[0])


@pytest.mark.parametrize(
    ("name", "value"),
    [("var_init", -1), ("history", 2.5), ("threshold", "16"), ("var_min", 80), ("var_max", 1)],
)
def test_an_invalid_value_is_refused(name, value):
    model = GMM()
    with pytest.raises(ValueError, match=f"{name} must be .* got {value!r}"):
        setattr(model, name, value)
    assert model.settings() == GMM().settings()


def test_a_misspelt_setting_is_refused():
    with pytest.raises(AttributeError, match=r"no setting 'treshold'.*history, threshold"):
        GMM().treshold = 3


class TunedGMM(GMM):
    def __init__(self, var_init=30.0, margin=1):
        super().__init__(var_init=var_init)
        self.margin = margin


@pytest.mark.parametrize("model", [RunningMean(threshold=7), TunedGMM(40.0, 2)], ids=["custom", "subclass"])
def test_a_model_without_a_record_is_saved_by_its_signature(model, tmp_path):
    save_model(model, tmp_path / "model")
    assert load_model(tmp_path / "model").settings() == model.settings() != type(model)().settings()
