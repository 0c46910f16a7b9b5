"""Operations on a stream's state that are the same for every model."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchbgs.models.base import State


def restart_streams(
    indices: list[int], first: tuple[Tensor, State], score: Tensor, mask: Tensor, state: State
) -> tuple[Tensor, Tensor, State]:
    """Return `score`, `mask` and `state` with the streams at `indices` replaced by the `first` score and state."""
    rows = torch.tensor(indices, device=score.device)
    restarted = {name: tensor.index_copy(0, rows, first[1][name]) for name, tensor in state.items()}
    return score.index_copy(0, rows, first[0]), mask.index_fill(0, rows, 0), restarted


def reject_tracing() -> None:
    """Raise ValueError under `torch.export`, which would turn the state into constants."""
    if torch.compiler.is_exporting():
        raise ValueError(
            "torch's exporters cannot capture the state of a Stream or a streaming transform. Call "
            "torchbgs.export.export, or pass them torchbgs.export.make_stateful(network, example_inputs)."
        )


def move_state(state: State, convert: Callable[[Tensor], Tensor]) -> State:
    """Apply the device change of `convert` but not its dtype change: a half-precision running mean stalls."""
    return {name: tensor.to(convert(tensor.new_empty(0)).device) for name, tensor in state.items()}
