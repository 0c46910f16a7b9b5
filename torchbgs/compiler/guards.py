"""The conditions on input sizes under which a kernel is valid, as JSON data.

A guard is a constant, or a list of an operator's name and its operands.
"""

import ast
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from torchbgs.compiler.request import TensorSpec

OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "USub": operator.neg,
    "Not": operator.not_,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "min": min,
    "max": max,
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    "math.trunc": math.trunc,
    "torch.sym_float": float,
}


def encode_exact_guard(inputs: Sequence[TensorSpec]) -> Any:
    """Return the guard that accepts only the sizes and strides of `inputs`."""
    return ["And"] + [
        ["Eq", [field, index, dim], value]
        for index, spec in enumerate(inputs)
        for field in ("size", "stride")
        for dim, value in enumerate(getattr(spec, field))
    ]


def encode_guard(expression: str) -> Any:
    """Convert torch's guard expression, such as `L['t0'].size()[2] > 1`.

    Returns False, which accepts nothing, if the expression uses an operator outside `OPERATORS`.
    """
    try:
        return encode_node(ast.parse(expression, mode="eval").body)
    except NotImplementedError:
        return False


def encode_node(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Subscript(ast.Call(ast.Attribute(ast.Subscript(_, ast.Constant(str(name))), field)), dim):
            return [field, int(name.removeprefix("t")), encode_node(dim)]
        case ast.Call(ast.Attribute(_, "storage_offset")):
            return 0
        case ast.BoolOp(op, operands):
            return [type(op).__name__, *map(encode_node, operands)]
        case ast.Compare(left, ops, rights):
            return ["And"] + [
                encode_call(type(op).__name__, pair) for op, *pair in zip(ops, [left, *rights], rights)
            ]
        case ast.BinOp(left, op, right):
            return encode_call(type(op).__name__, [left, right])
        case ast.UnaryOp(op, operand):
            return encode_call(type(op).__name__, [operand])
        case ast.Call(function, arguments):
            return encode_call(ast.unparse(function), arguments)
    raise NotImplementedError(ast.unparse(node))


def encode_call(name: str, operands: Sequence[ast.expr]) -> Any:
    if name not in OPERATORS:
        raise NotImplementedError(name)
    return [name, *map(encode_node, operands)]


def evaluate_guard(guard: Any, inputs: Sequence[TensorSpec]) -> Any:
    """Return the value of `guard` for `inputs`."""
    if not isinstance(guard, list):
        return guard
    name, *operands = guard
    if name in ("size", "stride"):
        return getattr(inputs[operands[0]], name)[operands[1]]
    values = (evaluate_guard(operand, inputs) for operand in operands)
    if name in ("And", "Or"):
        return all(values) if name == "And" else any(values)
    return OPERATORS[name](*values)
