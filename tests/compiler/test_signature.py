import ast

import pytest
import torch
from torch import nn

from tests.model_factories import MODEL_FACTORIES, RunningMean
from torchbgs import FWFC, GMM
from torchbgs.compiler.signature import SignatureSnapshot, compute_code_digest, get_signature
from torchbgs.utils.settings import Setting


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_numeric_settings_do_not_change_the_structure(name):
    model = MODEL_FACTORIES[name]()
    before = get_signature(model)
    for module in model.modules():
        for key, setting in getattr(module, "SETTINGS", {}).items():
            if (
                isinstance(setting, Setting)
                and not setting.structural
                and vars(module)[key] not in (None, setting.neutral)
            ):
                vars(module)[key] += 1
    after = get_signature(model)
    assert after.structure == before.structure
    assert (after.floats, after.integers) != (before.floats, before.integers)


@pytest.mark.parametrize(
    ("first", "second"), [(GMM(), GMM(modes=4)), (GMM(), GMM(shadows=True)), (FWFC(), FWFC(masked_rate=1))]
)
def test_structural_settings_change_the_structure(first, second):
    assert get_signature(first).structure != get_signature(second).structure


def test_training_mode_changes_the_structure():
    model = GMM()
    model.dropout = nn.Dropout()
    for candidate in (model, RunningMean()):
        assert get_signature(candidate.train()).structure != get_signature(candidate.eval()).structure


def test_mutated_attributes_of_a_custom_model_change_the_structure():
    model = RunningMean()
    model.taps, model._kernel = [1, 2], torch.zeros(2)
    first = get_signature(model).structure
    model.taps.append(3)
    second = get_signature(model).structure
    model._kernel += 1
    assert first != second != get_signature(model).structure


MUTATIONS = {
    "setting": lambda model: setattr(model.inner, "threshold", 20.0),
    "nested setting": lambda model: setattr(model.inner, "var_max", 80.0),
    "new attribute": lambda model: setattr(model, "label", "camera"),
    "deleted attribute": lambda model: delattr(model, "taps"),
    "list": lambda model: model.taps.append(3),
    "tensor": lambda model: model.offsets.add_(1),
    "mode": lambda model: model.eval(),
    "submodule": lambda model: setattr(model, "inner", GMM(modes=4)),
    "parameter": lambda model: setattr(model.layer, "bias", nn.Parameter(torch.zeros(2))),
    "parameter data": lambda model: setattr(model.layer.bias, "data", torch.zeros(2)),
    "dtype": lambda model: model.double(),
    "make_trainable": lambda model: model.inner.make_trainable(),
}


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_snapshot_detects_each_mutation(mutation):
    model = RunningMean()
    model.inner, model.layer, model.taps, model.offsets = GMM(), nn.Linear(2, 2), [1, 2], torch.zeros(2)
    snapshot = SignatureSnapshot(model)
    assert snapshot.is_current(model)
    assert not snapshot.is_current(RunningMean())
    MUTATIONS[mutation](model)
    assert not snapshot.is_current(model)


def test_code_digest_ignores_comments_and_docstrings():
    def compute_digest(source):
        return compute_code_digest(ast.parse(source))

    expected = compute_digest("class A:\n def f(x):\n  return x + 1")
    assert (
        compute_digest('"""M."""\nclass A:\n "A."\n def f(x):\n  "F."\n\n  return (x+1)  # note') == expected
    )
    assert compute_digest("class A:\n def f(x):\n  return x + 2") != expected
