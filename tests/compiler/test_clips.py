"""Model calls and transforms on the compiled kernel. All tests share the kernel of `GMM()` for uint8 colour."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.model_factories import MODEL_FACTORIES, are_states_equal, compute_agreement, create_clips
from torchbgs import GMM, AppendMask, Stream, SuppressBackground
from torchbgs.compiler import policy, worker
from torchbgs.compiler.signature import get_signature
from torchbgs.torchscript import load_torchscript, save_torchscript

VIDEO = create_clips()


@pytest.fixture
def model():
    """A model whose kernel is loaded."""
    Stream(GMM(), compile=True)(VIDEO[:, :2])
    model = GMM()
    model.use_kernels = True
    return model


@pytest.fixture
def eager_steps(model, monkeypatch):
    """One entry for each eager step of any `GMM`."""
    steps, step = [], GMM.step
    monkeypatch.setattr(GMM, "step", lambda *arguments: (steps.append(1), step(*arguments))[1])
    return steps


def test_clips_and_frames_use_the_kernel_and_equal_a_compiled_stream(model, eager_steps):
    stream = Stream(model, compile=True)
    stream(VIDEO)
    score, state = model(VIDEO[:, :-1])
    last_score, state = model(VIDEO[:, -1], state)
    assert not eager_steps
    assert torch.equal(torch.cat([score, last_score[:, None]], 1), stream.score)
    assert are_states_equal(state, stream.state)
    expected_score, expected_state = GMM()(VIDEO)
    assert list(state) == list(expected_state)
    assert compute_agreement(stream.score > 0, expected_score > 0) >= 0.999


def test_a_call_neither_mutates_nor_aliases_its_arguments(model, eager_steps):
    _, state = model(VIDEO[:, :14])
    snapshot, entries = copy.deepcopy(state), dict(state)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: model(VIDEO[:, 14:], state), range(2))
    assert torch.equal(first[0], second[0]) and are_states_equal(first[1], second[1])
    for tensor in first[1].values():
        tensor.zero_()
    assert are_states_equal(state, snapshot) and all(state[name] is entries[name] for name in entries)
    assert are_states_equal(second[1], model(VIDEO)[1])
    assert not eager_steps


def test_a_changed_setting_and_the_learning_rate_apply(model, eager_steps):
    model(VIDEO)
    model.threshold, reference = 25, GMM(threshold=25)
    score = model(VIDEO, learning_rate=3.0)[0]
    assert not eager_steps
    assert compute_agreement(score > 0, reference(VIDEO, learning_rate=3.0)[0] > 0) >= 0.999
    assert compute_agreement(score > 0, GMM()(VIDEO)[0] > 0) < 0.999


def test_autograd_gets_the_eager_steps(model, eager_steps):
    def compute_loss(rate):
        return model(VIDEO[:, :3], learning_rate=rate, detach_state=False)[0].sum()

    rate = torch.tensor(0.5, requires_grad=True)
    (gradient,) = torch.autograd.grad(compute_loss(rate), rate)
    assert gradient != 0
    torch.testing.assert_close(torch.func.jvp(compute_loss, (rate.detach(),), (torch.ones(()),))[1], gradient)
    eager_steps.clear()
    with torch.no_grad():
        compute_loss(rate)
    assert not eager_steps


def test_a_cold_call_starts_a_build_and_does_not_wait(model, eager_steps, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(policy, "jobs", {})
    monkeypatch.setattr(policy, "start_job", lambda _: policy.Future())  # a build that never ends
    model.compile_after = 0
    assert torch.equal(model(VIDEO)[0], GMM()(VIDEO)[0])
    assert len(policy.jobs) == 1 and not worker.Build.active


def test_a_state_of_another_size_does_not_reach_the_kernel(model):
    _, state = model(VIDEO[:, :3])
    name = next(name for name, tensor in state.items() if tensor.is_floating_point())
    with pytest.raises(RuntimeError, match="size"):
        model(VIDEO[:, 3], state | {name: state[name][..., :5]})


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_a_model_in_training_mode_has_the_kernel_of_a_stream(name):
    model = MODEL_FACTORIES[name]()
    assert get_signature(model.train()).structure == get_signature(model.eval()).structure


def test_a_used_model_can_be_copied_pickled_and_scripted(model, tmp_path):
    score = model(VIDEO)[0]
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(clone(VIDEO)[0], score)
    save_torchscript(model, tmp_path / "model.pt")
    assert compute_agreement(load_torchscript(tmp_path / "model.pt")(VIDEO)[0] > 0, score > 0) >= 0.999


@pytest.mark.parametrize("transform_class", [AppendMask, SuppressBackground])
def test_transforms_use_the_kernel(transform_class, eager_steps):
    result = transform_class(GMM())(VIDEO)
    assert not eager_steps
    assert compute_agreement(result, transform_class(GMM(), compile=False)(VIDEO)) >= 0.999
