"""Networks that contain streams, with the state in buffers (`.pt2`) or in inputs and outputs (ONNX)."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from torchbgs.compiler.step import arrange_state
from torchbgs.export.arguments import normalize_example_inputs, validate_exportable
from torchbgs.export.traced_stream import CallContext, StateBuffers, TracedStream, select_state
from torchbgs.models.base import State
from torchbgs.stream import Stream
from torchbgs.transforms.base import MaskTransform

CONTROL_NAMES = ("reset", "rate", "hold", "roi")


class StatefulModule(nn.Module):
    """Calls `network` with its streams' states in buffers. The arguments are its inputs, then the controls.

    Args:
        network: a module that this one takes over. Its active streams are replaced by `TracedStream`.
        inputs: example arguments of `network`, which fix the size of each state.
        controls: names from `CONTROL_NAMES`.

    Attributes:
        example_inputs: `inputs`, followed by the neutral value of each control.
    """

    def __init__(self, network: nn.Module, inputs: tuple[Tensor, ...], controls: Sequence[str] = ()) -> None:
        super().__init__()
        self.network = network
        self.input_count = len(inputs)
        self.stream_paths: list[str] = []
        self.states = nn.ModuleList()
        probe = deepcopy(self)
        for module in probe.modules():
            if isinstance(module, Stream):
                module.compiles = False
        with torch.no_grad():
            self.output_count = len(tree_leaves(probe.network(*inputs)))
        for path, module in probe.named_modules():
            if isinstance(module, Stream) and module.state:  # a transform does not use its stream for clips
                self.replace_stream(path, module, probe.get_submodule(path.rpartition(".")[0]))
        self.set_controls(controls, inputs)

    def replace_stream(self, path: str, probe: Stream, owner: nn.Module) -> None:
        """Replace the stream at `path`. `probe` is its copy, in the module `owner`, after the example call."""
        stream: Any = self.get_submodule(path)
        restart_state = None
        if isinstance(owner, MaskTransform) and owner.background is not None:
            probe.start_from(owner.background.cpu().expand(len(probe.state["age"]), -1, -1, -1))
            restart_state = deepcopy(probe.state)
        state = dict(stream.state or probe.state)
        arrange_state(stream.model, state)
        state = {name: tensor.clone() for name, tensor in state.items()}
        state["age"][stream.restarting if stream.state else slice(None)] = 0
        stream.learning_rate = probe.learning_rate
        traced = TracedStream(stream, state, restart_state)
        for alias, module in list(self.named_modules(remove_duplicate=False)):
            if module is stream:
                self.set_submodule(alias, traced)
        self.stream_paths.append(path)
        self.states.append(StateBuffers(state, has_spacers=True))

    def get_streams(self) -> list[Any]:
        return [self.get_submodule(path) for path in self.stream_paths]

    def get_states(self) -> list[State]:
        return [buffers.to_state() for buffers in self.states]  # type: ignore[operator]

    def list_applicable_controls(self) -> list[str]:
        """Return the controls for which one tensor fits every stream."""
        sizes = {(batch, *size) for batch, _, *size in (stream.frame_shape for stream in self.get_streams())}
        if len({size[0] for size in sizes}) != 1:
            return ["rate"] if sizes else []
        return list(CONTROL_NAMES if len(sizes) == 1 else CONTROL_NAMES[:2])

    def set_controls(self, controls: Sequence[str], inputs: tuple[Tensor, ...]) -> None:
        applicable = self.list_applicable_controls()
        if controls and not applicable:
            raise ValueError("controls needs a Stream or a streaming transform, and this network calls none.")
        if (
            isinstance(controls, str)
            or not set(controls) <= set(applicable)
            or len(set(controls)) < len(controls)
        ):
            raise ValueError(f"controls must list distinct names of {applicable}, got {controls!r}.")
        self.controls = list(controls)
        batch, _, height, width = self.get_streams()[0].frame_shape if controls else (0, 0, 0, 0)
        neutral_values = {
            "reset": torch.zeros(batch, dtype=torch.bool),
            "rate": torch.ones(1),
            "hold": torch.zeros(batch, 1, height, width, dtype=torch.bool),
            "roi": torch.ones(batch, 1, height, width, dtype=torch.bool),
        }
        self.example_inputs = (*inputs, *(neutral_values[name] for name in controls))

    def run_network(self, arguments: Sequence[Tensor], states: list[State]) -> tuple[Any, list[CallContext]]:
        """Return the network's output, and each stream's next state and score. No buffer changes."""
        controls = dict(zip(self.controls, arguments[self.input_count :], strict=True))
        contexts = [CallContext(state, dict(controls)) for state in states]
        try:
            for stream, context in zip(self.get_streams(), contexts):
                stream.context = context
            return self.network(*arguments[: self.input_count]), contexts
        finally:
            for stream in self.get_streams():
                stream.context = CallContext()

    def forward(self, *arguments: Tensor) -> Any:
        if self.stream_paths and torch.onnx.is_in_onnx_export():
            raise ValueError(
                "ONNX has no mutable buffers: call torchbgs.export.export, which adds state inputs."
            )
        output, contexts = self.run_network(arguments, self.get_states())
        for buffers, context in zip(self.states, contexts):
            buffers.update(context.state)  # type: ignore[operator]
        return output


class ExplicitStateModule(nn.Module):
    """A `StatefulModule` whose state entries are its last inputs and outputs. Zeros select the initial state."""

    def __init__(self, stateful: StatefulModule) -> None:
        super().__init__()
        self.stateful = stateful
        self.is_stream = isinstance(stateful.network, TracedStream)
        for stream in stateful.get_streams():
            stream.stores_mask_as_bytes = False  # ONNX cannot reinterpret a dtype
        prefixes = ["state" + path.removeprefix("network") for path in stateful.stream_paths]
        states = stateful.get_states()
        self.state_names = [f"{prefix}.{name}" for prefix, state in zip(prefixes, states) for name in state]
        entries = [torch.zeros_like(tensor).contiguous() for state in states for tensor in state.values()]
        self.example_inputs = (*stateful.example_inputs, *entries)

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        count = len(arguments) - len(self.state_names)
        entries = iter(arguments[count:])
        states = []
        for stream, initial in zip(self.stateful.get_streams(), self.stateful.get_states()):
            state = dict(zip(initial, entries))
            # Without a background the state is discarded anyway, and the file need not hold it.
            states.append(select_state(state["age"] == 0, initial, state) if stream.has_background else state)
        output, contexts = self.stateful.run_network(arguments[:count], states)
        scores: list[Any] = [contexts[0].score] if self.is_stream else []
        # An ONNX value has one name, so each output must be a tensor of its own.
        next_entries = [
            context.state[name].clone() for context, state in zip(contexts, states) for name in state
        ]
        return (*tree_leaves(output), *scores, *next_entries)


def make_stateful(
    network: nn.Module, example_inputs: Tensor | Sequence[Tensor], controls: Sequence[str] = ()
) -> StatefulModule:
    """Return a copy of `network`, in eval mode and on the CPU, that `torch.export.export` can capture.

    Args:
        network: a `Stream`, or a module that contains streams or streaming transforms.
        example_inputs: its positional arguments. The copy accepts only their sizes.
        controls: further arguments of the copy, in this order; of "reset", "rate", "hold" and "roi".

    Returns:
        A module that continues from the current states, and keeps them in buffers. Its `example_inputs` are
        the arguments to export it with.

    Raises:
        TypeError, ValueError: if an argument is invalid, or a model cannot be exported.
    """
    validate_exportable(network, ".pt2")
    inputs = tuple(tensor.cpu() for tensor in normalize_example_inputs(example_inputs))
    return StatefulModule(deepcopy(network).cpu().eval().requires_grad_(False), inputs, controls).eval()
