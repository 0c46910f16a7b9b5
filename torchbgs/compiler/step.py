"""Binds a kernel to one stream's state, settings and weights."""

from __future__ import annotations

from collections.abc import Callable
from operator import is_
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchbgs.compiler import build as build  # imported so that its source is in the cache key
from torchbgs.compiler.aot_loader import Kernel
from torchbgs.compiler.cuda_graphs import MAX_GRAPH_PIXELS, GraphedStep
from torchbgs.compiler.policy import KernelProvider
from torchbgs.compiler.request import KernelRequest, TensorSpec
from torchbgs.compiler.signature import Signature, SignatureSnapshot
from torchbgs.utils.allocator import allocate_tensor

if TYPE_CHECKING:
    from torchbgs.models.base import BackgroundModel, State

Step = Callable[[Tensor, Tensor], Tensor]


class KernelSelector:
    """Keeps the latest signature and kernel provider, because creating either takes as long as a small step.

    Threads may share it. A copy is empty.

    Attributes:
        pixel_count: the pixels that model calls have processed, for `BackgroundModel.compile_after`.
    """

    def __init__(self) -> None:
        self.latest: tuple[object, KernelProvider] | None = None
        self.snapshot: SignatureSnapshot | None = None
        self.pixel_count = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return KernelSelector, ()

    def get_signature(self, model: BackgroundModel) -> Signature:
        """Return the signature of `model`: the same object for as long as the model is unchanged."""
        snapshot = self.snapshot
        if snapshot is None or not snapshot.is_current(model):
            self.snapshot = snapshot = SignatureSnapshot(model)
        return snapshot.signature

    def get_provider(self, variant: object, create_request: Callable[[], KernelRequest]) -> KernelProvider:
        latest = self.latest
        if latest is None or latest[0] != variant:
            self.latest = latest = variant, KernelProvider(create_request())
        return latest[1]


class CompiledStep:
    """The compiled step of one stream. It replaces the state's tensors by copies, and updates those in place.

    Args:
        selector: shared with earlier steps of the same model. The default is a new one.
        may_capture: replay a small step on a GPU as a CUDA graph.

    Attributes:
        kernel: the kernel in use, or None while the stream runs eagerly.
    """

    def __init__(self, selector: KernelSelector | None = None, may_capture: bool = True) -> None:
        self.selector, self.may_capture = selector or KernelSelector(), may_capture
        self.kernel: Kernel | None = None
        self.provider: KernelProvider | None = None
        self.variant: object = None
        self.step: Step | None = None
        self.state_tensors: list[Tensor] = []
        self.bound_signature: Signature | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return CompiledStep, ()

    def __call__(
        self,
        model: BackgroundModel,
        frame: Tensor,
        state: State,
        rate: Tensor,
        updates_state: bool,
        blocking: bool,
        may_build: bool,
    ) -> Tensor | None:
        """Return the score; or None, with `state` unchanged, if no kernel is ready.

        `blocking` and `may_build` are those of `KernelProvider.poll`.
        """
        signature = self.selector.get_signature(model)
        frame_layout = (frame.shape, frame.dtype, frame.device, rate.shape)
        variant = (signature.structure, id(model), frame_layout, updates_state, torch.get_num_threads())
        if self.provider is None or variant != self.variant:
            # A kernel does not check its inputs, and a model call accepts any state.
            state_layout = {name: (tensor.shape, tensor.dtype) for name, tensor in state.items()}
            self.provider = self.selector.get_provider(
                (variant, state_layout),
                lambda: create_request(model, signature, frame, state, rate, updates_state),
            )
            self.variant, self.kernel, self.step = variant, None, None
        self.kernel = self.kernel or self.provider.poll(blocking, may_build)
        if self.kernel is None:
            return None

        # Tensors created in inference mode would reject in-place updates outside it.
        if len(state) != len(self.state_tensors) or not all(map(is_, state.values(), self.state_tensors)):
            with torch.inference_mode(False):
                arrange_state(model, state)
            self.state_tensors, self.step = list(state.values()), None
        if self.step is None or signature is not self.bound_signature:
            self.step = bind_kernel(
                self.kernel, model, signature, self.state_tensors, frame, self.may_capture
            )
            self.bound_signature = signature
        return self.step(frame, rate)


def create_request(
    model: BackgroundModel,
    signature: Signature,
    frame: Tensor,
    state: State,
    rate: Tensor,
    updates_state: bool,
) -> KernelRequest:
    """Return the request for a kernel that accepts these inputs. A CPU kernel processes one stream."""
    placeholders = {name: torch.empty_like(tensor, device="meta") for name, tensor in state.items()}
    arrange_state(model, placeholders)
    batched = [frame, rate, *placeholders.values()]
    inputs = [tensor[:1] for tensor in batched] if frame.is_cpu else batched
    inputs += signature.create_setting_tensors(torch.device("cpu"))
    inputs += [weight.contiguous() for weight in signature.weights.values()]
    specs = tuple(map(TensorSpec.from_tensor, inputs))
    return KernelRequest(
        model, tuple(placeholders), updates_state, specs, frame.device, torch.get_num_threads()
    )


def bind_kernel(
    kernel: Kernel,
    model: BackgroundModel,
    signature: Signature,
    state_tensors: list[Tensor],
    frame: Tensor,
    may_capture: bool,
) -> Step:
    """Return `kernel` as a function of the frame and the rate."""
    settings = signature.create_setting_tensors(frame.device)
    weights = [weight.detach() for weight in signature.weights.values()]

    def call_kernel(*batched: Tensor) -> Tensor:
        return kernel([*batched, *settings, *(weight.contiguous() for weight in weights)])

    def run_batch(frame: Tensor, rate: Tensor) -> Tensor:
        return call_kernel(frame, rate, *state_tensors)

    if frame.is_cpu and len(frame) > 1:
        # A batch dimension would split the fused loop into several, so a CPU runs one stream at a time.
        states = list(zip(*(tensor.split(1) for tensor in state_tensors)))

        def run_each_stream(frame: Tensor, rate: Tensor) -> Tensor:
            inputs = zip(frame.split(1), rate.expand(len(frame), -1, -1, -1).split(1))
            return torch.cat([call_kernel(*pair, *state) for pair, state in zip(inputs, states)])

        return run_each_stream
    is_capturable = (
        may_capture
        and frame.is_cuda
        and all(getattr(module, "static_shapes", True) for module in model.modules())
    )
    return GraphedStep(run_batch) if is_capturable and frame[:, 0].numel() <= MAX_GRAPH_PIXELS else run_batch


def arrange_state(model: BackgroundModel, state: State) -> None:
    """Replace the entries of `state` by copies in the kernel's order and memory layout, one at a time."""
    layouts = model.get_memory_layouts()
    for index, name in enumerate(sorted(state)):
        tensor = state[name]
        order = layouts.get(name, list(range(tensor.dim())))
        arranged = copy_with_offset(tensor.permute(order), index).movedim(list(range(len(order))), order)
        del state[name]
        state[name] = arranged


def copy_with_offset(tensor: Tensor, index: int) -> Tensor:
    """Return a contiguous copy of `tensor` at an offset within a page that depends on `index`.

    Large allocations are page-aligned, so a loop over dozens of them would map to one cache set.
    """
    offset = 5 * index % 64 * 64 // tensor.element_size() if tensor.is_cpu else 0
    storage = allocate_tensor([offset + tensor.numel()], tensor.dtype, tensor.device)
    return storage[offset:].view(tensor.shape).copy_(tensor).detach()
