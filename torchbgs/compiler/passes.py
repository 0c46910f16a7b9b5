"""Rewrites of a traced step that change its speed and not its result."""

import torch
from torch import Tensor, fx


def has_one_element(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, Tensor) and all(isinstance(size, int) and size == 1 for size in value.shape)


def hoist_scalars(module: fx.GraphModule) -> None:
    """Compute each one-element tensor once, before the loops that use it.

    Inductor inlines arithmetic on settings and counters into every iteration, and the C++ compiler cannot move it
    out, because the loop's stores may alias the operands.
    """
    graph = module.graph
    for node in list(graph.nodes):
        if node.op != "call_function" or not has_one_element(node) or node.meta["val"].dtype == torch.bool:
            continue
        value = node.meta["val"]
        for user in list(node.users):
            if not isinstance(user.meta.get("val"), Tensor) or has_one_element(user):
                continue
            # A float64 setting takes the dtype of the planes that it is combined with.
            dtypes = {
                each.meta["val"].dtype
                for each in user.all_input_nodes
                if isinstance(each.meta.get("val"), Tensor) and each.meta["val"].dim()
            }
            is_demoted = value.dtype == torch.float64 and dtypes == {torch.float32}
            dtype = torch.float32 if is_demoted else value.dtype
            with graph.inserting_before(user):
                converted = graph.call_function(torch.ops.aten.to.dtype, (node, dtype), {"copy": True})
                # As in `functional.barrier.stored`, `as_strided` makes Inductor write its input to memory.
                shape = list(value.shape)
                hoisted = graph.call_function(torch.ops.aten.as_strided.default, (converted, shape, shape))
            converted.meta["val"] = hoisted.meta["val"] = value.to(dtype)
            user.replace_input_with(node, hoisted)
    module.recompile()
