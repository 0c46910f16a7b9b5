"""Models and transforms inside a user's `torch.compile(fullgraph=True)`."""

import copy
import gc

import pytest
import torch
from torch import nn
from torchvision import tv_tensors

from tests.model_factories import MODEL_FACTORIES, are_states_equal, create_clips
from torchbgs import GMM, AppendMask, SuBSENSE, SuppressBackground
from torchbgs.compiler import opaque

VIDEO = create_clips(frames=6, height=12, width=14)


@pytest.fixture(autouse=True)
def reset_compiler():
    torch.compiler.reset()


def compile_fully(function, backend="aot_eager"):
    return torch.compile(function, backend=backend, fullgraph=True)


@pytest.mark.parametrize("name", ["gmm", "fusion_net", "fitted"])
def test_a_model_call_is_one_graph_with_the_eager_result(name):
    model = MODEL_FACTORIES[name]()
    compiled = compile_fully(model, "eager")
    score, state = compiled(VIDEO[:, :5])
    last_score, state = compiled(VIDEO[:, 5], state)
    expected_score, expected_state = model(VIDEO)
    assert torch.equal(torch.cat([score, last_score[:, None]], 1), expected_score)
    assert are_states_equal(state, expected_state)


def test_gradients_flow_through_the_state_and_release_their_graph():
    model, results = GMM(modes=2).make_trainable(), []
    for function in (model, compile_fully(model)):
        frames, rate = (VIDEO / 255).requires_grad_(), torch.tensor(2.0, requires_grad=True)
        _, state = function(frames[:, :4], None, rate, False)
        score, state = function(frames[:, 4], state, rate, False)
        results.append(torch.autograd.grad(score.sigmoid().sum(), [frames, rate, *model.parameters()]))
    torch.testing.assert_close(*results)
    del score, state, _
    gc.collect()
    assert not opaque.recorded_calls


@pytest.mark.parametrize("gradients", [False, True])
def test_a_live_transform_advances_once_per_call_without_recompiling(gradients):
    def run_twice(transform, frame):
        transform(frame)
        return transform(frame)

    eager, live = (AppendMask(SuBSENSE(), streaming=True, compile=False) for _ in range(2))
    compiled = compile_fully(run_twice)
    for index, frame in enumerate((VIDEO / 255).unbind(1)):
        frame = frame.clone().requires_grad_(gradients)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            result, expected = compiled(live, frame), run_twice(eager, frame)
        assert torch.equal(result, expected)
        if gradients:
            torch.testing.assert_close(*(torch.autograd.grad(y.sum(), frame) for y in (result, expected)))
    assert are_states_equal(live.stream.state, eager.stream.state)


def test_a_copy_of_a_compiled_transform_uses_its_own_model():
    first = SuppressBackground(GMM(), compile=False)
    compiled = compile_fully(lambda transform, sample: transform(sample))
    video = tv_tensors.Video(VIDEO[0])
    compiled(first, (video, 7))
    second = copy.deepcopy(first)
    second.stream.model.threshold = 1e4
    result, label = compiled(second, (video, 7))
    assert (type(result), label) == (tv_tensors.Video, 7)
    assert torch.equal(result, second(video)) and not torch.equal(result, first(video))


def test_invalid_values_raise_at_run_time():
    with pytest.raises(ValueError, match=r"range \[0, 1\]"):
        compile_fully(AppendMask(GMM()))(VIDEO.float())


@pytest.mark.slow
def test_inductor_trains_a_network_through_a_transform():
    network = nn.Sequential(AppendMask(GMM(), compile=False, trainable_rate=True), nn.Flatten(0, 1))
    results = [function(VIDEO / 255) for function in (network, compile_fully(network, "inductor"))]
    torch.testing.assert_close(*results)
    gradients = [torch.autograd.grad(result.sum(), network[0].log_learning_rate) for result in results]
    torch.testing.assert_close(*gradients)
