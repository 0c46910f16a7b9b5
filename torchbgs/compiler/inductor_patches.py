"""Compiles and loads with Inductor, whose lowering and scheduling are patched for whole-frame steps."""

import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from torchbgs.compiler.cpp_patches import patch_cpp_generator
from torchbgs.compiler.private_names import resolve_name

COMMON_OPTIONS = {
    # A pixel's whole update belongs in one loop, however many planes it touches.
    "max_fusion_size": 100_000,
    # Inductor may update a slice of a `cat` in place and then reuse the whole, which gives wrong masks.
    "inplace_buffers": False,
}
CPU_OPTIONS = COMMON_OPTIONS | {
    "cpp.max_horizontal_fusion_size": 100_000,
    # Otherwise the size of the first frame decides permanently whether loops use threads.
    "cpp.min_chunk_size": 1,
    # An inline exp, within 2 ULP. A call spills every vector register.
    "cpp.vec_exp_u20": True,
    # The wrapper only calls the loops, and optimising it takes longer than compiling them.
    "aot_inductor.compile_wrapper_opt_level": "O0",
}
INLINING_OPTIONS = dict.fromkeys(
    ["realize_reads_threshold", "realize_acc_reads_threshold", "realize_opcount_threshold"], 100_000
)


@contextmanager
def reduce_compile_time() -> Iterator[None]:
    """Apply settings that together cut the time of tracing and compiling to a third."""
    from torch.fx import config as fx_config

    with (
        # A C++ compiler's time is quadratic in a function's length, so loops go into many short functions.
        patch.object(resolve_name("cpp_scheduling"), "MAX_FUSED_KERNEL_ARGS_NUM", 10),
        # With symbolic sizes, a lookup in this cache costs more than it saves.
        resolve_name("dynamo_config").patch(fake_tensor_cache_enabled=False),
        patch.object(fx_config, "do_not_emit_stack_traces", True, create=True),
    ):
        # Tracing allocates millions of objects that stay alive until it ends.
        thresholds = gc.get_threshold()
        gc.set_threshold(1_000_000)
        try:
            yield
        finally:
            gc.set_threshold(*thresholds)


@contextmanager
def order_loops_by_rows() -> Iterator[None]:
    """Order every loop nest as rows, channels, columns, so that data shared by the channels stays in cache.

    By default Inductor flattens the nests that it can, and then cannot fuse them with the others.
    """
    ir, scheduler = resolve_name("ir"), resolve_name("scheduler")
    get_default_indices, get_default_order = ir.index_prevent_reordering, scheduler.pick_loop_order

    def get_indices(index_expressions: list[Any], loop_variables: list[Any], sizes: list[Any]) -> list[Any]:
        # Two loops merge only if every index expression allows it, and a bare loop variable does not.
        return [*get_default_indices(index_expressions, loop_variables, sizes), *loop_variables]

    def get_order(strides: list[list[int]], sizes: list[Any], *rest: Any) -> list[int]:
        inner_first = get_default_order(strides, sizes, *rest)
        is_symbolic = [not (isinstance(size, int) or size.is_number) for size in sizes]
        return inner_first[:1] + sorted(inner_first[1:], key=is_symbolic.__getitem__)

    with (
        patch.object(ir, "index_prevent_reordering", get_indices),
        patch.object(scheduler, "pick_loop_order", get_order),
    ):
        yield


def memoize_per_handler(evaluate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Evaluate a shared expression once in each pass. Otherwise the time is exponential in the depth of sharing."""
    virtualized, results = resolve_name("virtualized"), {}

    def evaluate_once(index: Any) -> Any:
        handler = virtualized.get_ops_handler()
        key = (id(handler), *index)
        if key not in results:
            results[key] = (evaluate(index), handler)  # the reference keeps the id unique
        return results[key][0]

    return evaluate_once


@contextmanager
def inline_masked_expressions() -> Iterator[None]:
    """Keep the intermediates that only a masked load consumes inside its branch, however many they are.

    Inductor otherwise writes each large or shared expression to memory, for every pixel.
    """
    lowering_class, masked_index = resolve_name("graph_lowering"), resolve_name("masked_index").default
    run_default_node = lowering_class.run_node

    @functools.cache
    def is_masked(node: torch.fx.Node) -> bool:
        return bool(node.users) and all(
            user.args[0] is node if user.target is masked_index else is_masked(user) for user in node.users
        )

    def run_node(lowering: Any, node: torch.fx.Node) -> Any:
        if not is_masked(node):
            return run_default_node(lowering, node)
        with resolve_name("inductor_config").patch(INLINING_OPTIONS):
            result = run_default_node(lowering, node)
        expression = getattr(getattr(result, "data", None), "data", None)
        if isinstance(expression, resolve_name("ir").Pointwise):
            object.__setattr__(expression, "inner_fn", memoize_per_handler(expression.inner_fn))
        return result

    with patch.object(lowering_class, "run_node", run_node):
        yield


def compile_package(program: torch.export.ExportedProgram, input_count: int, path: Path) -> str:
    """Compile `program` for the CPU into the AOTInductor package `path`, and return its guard expression."""
    placeholders = program.graph.find_nodes(op="placeholder")[-input_count:]
    fake_inputs = [node.meta["val"] for node in placeholders]
    shape_env = fake_inputs[0].fake_mode.shape_env
    substitute_derived_sizes(shape_env, fake_inputs[0])
    known_options = resolve_name("inductor_config").get_config_copy()  # torch 2.11 lacks `vec_exp_u20`
    options = {name: value for name, value in CPU_OPTIONS.items() if name in known_options}
    with patch_cpp_generator(), inline_masked_expressions():
        resolve_name("compile_package")(program, package_path=str(path), inductor_configs=options)
    return shape_env.produce_guards_expression(fake_inputs, ignore_static=False)


def substitute_derived_sizes(shape_env: Any, frame: Any) -> None:
    """Replace each size symbol that equals a function of the frame's sizes. Loops fuse only over equal bounds."""
    frame_symbols = {size.node.expr for size in frame.shape if isinstance(size, torch.SymInt)}
    for guard in shape_env.guards:
        sides = [shape_env.replace(side) for side in guard.expr.args] if guard.expr.is_Equality else []
        for size, expression in zip(sides, reversed(sides)):
            if size.is_Symbol and size not in frame_symbols and expression.free_symbols <= frame_symbols:
                resolve_name("set_replacement")(shape_env, size, expression, "derived")


def compile_artifact(program: torch.export.ExportedProgram, inputs: list[Tensor], path: Path) -> None:
    """Compile `program` to Triton kernels with a Python wrapper. Unlike AOTInductor, that needs no CUDA toolkit."""
    from torch.fx.experimental.proxy_tensor import make_fx

    module = program.module(check_guards=False)
    trace = make_fx(
        lambda *flat_inputs: [module(list(flat_inputs))], tracing_mode="fake", _allow_non_fake_inputs=True
    )

    def compile_graph() -> Any:
        return resolve_name("compile_artifact")(
            trace(*inputs),
            inputs,
            dynamic_shapes="from_example_inputs",
            options={"config_patches": COMMON_OPTIONS},
        )

    # The first call autotunes. The second compile is a cache hit, and bundles the tuning results.
    compile_graph()(*inputs)
    compile_graph().save(path=str(path))


def load_artifact(path: Path) -> Callable[[list[Tensor]], Tensor]:
    artifact = resolve_name("artifact").load(path=str(path))
    return lambda inputs: artifact(*inputs)[0]


def load_package(path: Path, instance_count: int) -> Callable[[list[Tensor]], Tensor]:
    """Load through torch's own binding, which alone can call operators that are written in Python."""
    loader = resolve_name("package_loader")(str(path), "model", False, instance_count, -1)
    return lambda inputs: loader.boxed_run(inputs)[0]


def get_handle_converters() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the functions from tensors to AOTInductor handles, and back."""
    return resolve_name("create_handles"), resolve_name("steal_handles")
