import numpy as np
import torch

from torchbgs.functional.logarithm import approximate_log


def test_approximation_is_within_three_ulp_of_numpy():
    generator = np.random.default_rng(0)
    exponents = np.concatenate([generator.uniform(-85, 88, 100_000), generator.normal(0, 0.3, 100_000), [0]])
    values = np.exp(exponents).astype(np.float32)
    expected = np.log(values.astype(np.float64)).astype(np.float32)
    np.testing.assert_array_max_ulp(approximate_log(torch.from_numpy(values)).numpy(), expected, 3)
