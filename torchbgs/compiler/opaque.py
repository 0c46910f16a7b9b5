"""Runs a module's method as one operator of a user's `torch.compile` graph.

Tracing would unroll the loop over time, compile the step without this package's options, and fail on
data-dependent shapes. The operator instead calls the method as eager code would, kernels and validation included.
It refers to a module of this process, so `torch.export` does not use it.
"""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from torchbgs.compiler.private_names import resolve_name

modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
# The inputs and outputs of each call whose autograd graph is alive, by the value of its ticket tensor.
recorded_calls: dict[int, tuple[list[Tensor], list[Tensor]]] = {}
module_numbers, ticket_numbers = count(), count()


def call_opaquely(
    module: nn.Module, method: str, inputs: list[Tensor], templates: list[Tensor], names: Sequence[str] = ()
) -> list[Tensor]:
    """Add the call `module.method(inputs, names)` to the graph that is being traced.

    Args:
        module: the module. Its parameters receive gradients, and the method may have side effects on it.
        method: the name of a method that returns a list of tensors.
        inputs: the method's tensors.
        templates: a tensor with the shape, dtype and device of each result. Their values are not computed.
        names: strings without line breaks, for the method.

    Returns:
        The method's results, contiguous.
    """
    module_number = register_module(module, id(module))
    tensors = [*inputs, *module.parameters()]
    needs_gradient = [torch.is_grad_enabled() and tensor.requires_grad for tensor in tensors]
    templates = [torch.empty(each.shape, dtype=each.dtype, device=each.device) for each in templates]
    return call_method(module_number, "\n".join([method, *names]), tensors, needs_gradient, templates)[:-1]


@torch.compiler.assume_constant_result
def register_module(module: nn.Module, module_id: int) -> int:
    """Return a number for `module` that repeats from run to run, so that the user's compile cache has hits.

    Reading `module_id` makes Dynamo guard on the module's identity.
    """
    modules[number := next(module_numbers)] = module
    return number


class MethodCall(nn.Module):
    """Presents a method as `forward`, for `functional_call`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, method: str, *arguments: Any) -> list[Tensor]:
        return getattr(self.module, method)(*arguments)


@torch.library.custom_op("torchbgs::call_method", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def call_method(
    module_number: int, call: str, tensors: list[Tensor], needs_gradient: list[bool], templates: list[Tensor]
) -> list[Tensor]:
    """Return the method's results, followed by the ticket that keeps their autograd graph alive."""
    caller, (method, *names) = MethodCall(modules[module_number]), call.split("\n")
    parameter_names = [name for name, _ in caller.named_parameters()]
    input_count = len(tensors) - len(parameter_names)
    with ExitStack() as stack:
        if any(needs_gradient):  # an operator runs below autograd, which leaving inference mode restores
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(any(needs_gradient)))
        leaves = [tensor.detach().requires_grad_(flag) for tensor, flag in zip(tensors, needs_gradient)]
        arguments = (method, leaves[:input_count], names)
        parameters = dict(zip(parameter_names, leaves[input_count:]))
        outputs = (
            torch.func.functional_call(caller, parameters, arguments) if parameters else caller(*arguments)
        )
    ticket = torch.tensor(number := next(ticket_numbers), device="cpu")
    if any(needs_gradient):
        recorded_calls[number] = [leaf for leaf in leaves if leaf.requires_grad], outputs
        weakref.finalize(ticket.untyped_storage(), recorded_calls.pop, number)
    return [*take_ownership(outputs, tensors, copies_all=any(needs_gradient)), ticket]


def take_ownership(outputs: Sequence[Tensor], inputs: Sequence[Tensor], copies_all: bool) -> list[Tensor]:
    """Return `outputs` as contiguous tensors that alias nothing, because the graph may overwrite them."""
    addresses = {tensor.untyped_storage().data_ptr() for tensor in inputs}
    results = []
    for output in map(Tensor.detach, outputs):
        address = output.untyped_storage().data_ptr()
        is_shared = copies_all or address in addresses
        results.append(
            output.clone(memory_format=torch.contiguous_format) if is_shared else output.contiguous()
        )
        addresses.add(address)
    return results


@call_method.register_fake
def create_fake_outputs(
    module_number: int, call: str, tensors: list[Tensor], needs_gradient: list[bool], templates: list[Tensor]
) -> list[Tensor]:
    return [*map(torch.empty_like, templates), torch.empty((), dtype=torch.int64, device="cpu")]


@torch.library.custom_op("torchbgs::compute_gradients", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def compute_gradients(ticket: Tensor, output_gradients: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Return the gradients of the recorded call's `inputs`, from those of its floating-point results."""
    leaves, outputs = recorded_calls[int(ticket)]
    pairs = zip([output for output in outputs if output.is_floating_point()], output_gradients)
    connected = [pair for pair in pairs if pair[0].requires_grad]
    if not connected:
        return create_fake_gradients(ticket, output_gradients, inputs)
    roots, root_gradients = zip(*connected)
    gradients = torch.autograd.grad(roots, leaves, root_gradients, retain_graph=True, materialize_grads=True)
    return take_ownership(gradients, output_gradients, copies_all=False)


def create_fake_gradients(
    ticket: Tensor, output_gradients: list[Tensor], inputs: list[Tensor]
) -> list[Tensor]:
    return [tensor.new_zeros(tensor.shape) for tensor in inputs]


def save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    _, _, tensors, ctx.needs_gradient, templates = inputs
    ctx.is_float = [template.is_floating_point() for template in templates]
    ctx.save_for_backward(output[-1], *(each for each, flag in zip(tensors, ctx.needs_gradient) if flag))


def run_backward(ctx: Any, output_gradients: list[Tensor]) -> tuple[Any, ...]:
    ticket, *inputs = ctx.saved_tensors
    float_gradients = [each for each, flag in zip(output_gradients, ctx.is_float) if flag]
    gradients = iter(compute_gradients(ticket, float_gradients, inputs))
    tensor_gradients = [next(gradients) if flag else None for flag in ctx.needs_gradient]
    return None, None, tensor_gradients, None, [None] * len(ctx.is_float)


compute_gradients.register_fake(create_fake_gradients)
call_method.register_autograd(run_backward, setup_context=save_for_backward)
# A live stream advances with each call, so calls must not be merged, reordered or dropped.
call_method.register_effect(resolve_name("ordered_effect"))
