import json
import random

import torch

from torchbgs.compiler.guards import encode_exact_guard, encode_guard, evaluate_guard
from torchbgs.compiler.request import TensorSpec


def test_guards_agree_with_python():
    expression = (
        "2 <= L['t0'].size()[0] < 7 and L['t0'].storage_offset() == 0 and not L['t0'].stride()[0] % 3 == 1 "
        "and (max(1, (L['t0'].size()[1] + 1) // 2) != L['t1'].size()[0] or -L['t1'].size()[0] * 2 > -3)"
    )
    guard, generator, results = json.loads(json.dumps(encode_guard(expression))), random.Random(0), set()
    for _ in range(300):
        first, second = (torch.empty(generator.randint(1, 8), generator.randint(1, 5)) for _ in range(2))
        expected = eval(expression, {"L": {"t0": first, "t1": second}})
        assert (
            evaluate_guard(guard, [TensorSpec.from_tensor(first), TensorSpec.from_tensor(second)]) == expected
        )
        results.add(expected)
    assert results == {False, True}


def test_an_unknown_operator_accepts_nothing():
    assert encode_guard("print(1) == 1") is False


def test_an_exact_guard_checks_sizes_and_strides():
    guard = encode_exact_guard([TensorSpec.from_tensor(torch.empty(2, 3))])
    tensors = [torch.empty(2, 3), torch.empty(2, 4), torch.empty(3, 2).T]
    assert [evaluate_guard(guard, [TensorSpec.from_tensor(tensor)]) for tensor in tensors] == [
        True,
        False,
        False,
    ]
