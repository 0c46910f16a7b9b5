"""Splits a model into the structure that a kernel is compiled for and the values that are its inputs."""

import ast
import hashlib
import sys
from functools import cache
from itertools import chain
from operator import is_
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchbgs.utils.settings import Setting

IMMUTABLE_TYPES = int | float | str | None
MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))
# Attributes that no step reads, so they do not affect a kernel.
IGNORED_ATTRIBUTES = MODULE_ATTRIBUTES | {
    "check_values",
    "max_pixels",
    "max_state_bytes",
    "compile_after",
    "min_area",
    "use_kernels",
    "kernel_selector",
}


class Signature(NamedTuple):
    """A model as the compiler sees it.

    Attributes:
        structure: classes, structural settings, and the names and types of all inputs. Its repr is stable.
        floats, integers: the numeric settings, by dotted name.
        weights: parameters and buffers, by dotted name.
    """

    structure: list[Any]
    floats: dict[str, float]
    integers: dict[str, int]
    weights: dict[str, Tensor]

    def create_setting_tensors(self, device: torch.device) -> list[Tensor]:
        """Return the numeric settings as two vectors, in Python's precision. Padding keeps them non-empty."""
        return [
            torch.tensor([*self.floats.values(), 0], dtype=torch.float64, device=device),
            torch.tensor([*self.integers.values(), 0], dtype=torch.int64, device=device),
        ]


def get_signature(model: nn.Module) -> Signature:
    """Return the current signature of `model`."""
    signature = Signature([], {}, {}, {})
    for path, module in model.named_modules():
        declared_settings = getattr(type(module), "SETTINGS", {}) if is_builtin(module) else {}
        # This package's modules and torch's containers compute the same in training and eval mode.
        ignores_mode = is_builtin(module) or type(module) in (nn.ModuleDict, nn.ModuleList, nn.Sequential)
        signature.structure.append((path, type(module), module.training and not ignores_mode))
        for name in sorted(vars(module).keys() - IGNORED_ATTRIBUTES):
            value, setting = vars(module)[name], declared_settings.get(name)
            if (
                isinstance(setting, Setting)
                and not setting.structural
                and value not in (None, setting.neutral)
            ):
                (signature.floats if setting.kind is float else signature.integers)[f"{path}.{name}"] = value
                signature.structure.append(name)
            else:
                signature.structure.append((name, snapshot_value(value)))
    for name, weight in sorted([*model.named_parameters(), *model.named_buffers()]):
        signature.weights[name] = weight
        signature.structure.append((name, weight.dtype, weight.shape, weight.is_cpu))
    return signature


class SignatureSnapshot:
    """A model's signature, with a test of its validity that takes a tenth of the time of `get_signature`."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.signature = model, get_signature(model)
        attributes = [vars(module) for module in model.modules()]
        registries = [each[name] for each in attributes for name in ("_modules", "_parameters", "_buffers")]
        self.views = [each.values() for each in attributes + registries]
        self.objects = list(chain.from_iterable(self.views))
        self.mutable_values = [
            value
            for each in attributes
            for name, value in each.items()
            if name not in IGNORED_ATTRIBUTES and not isinstance(value, IMMUTABLE_TYPES)
        ]
        self.contents = self.read_contents()

    def read_contents(self) -> list[object]:
        """Return what can change without an assignment to a module's attribute."""
        layouts = [(each.data_ptr(), each.dtype, each.shape) for each in self.signature.weights.values()]
        return [*layouts, *map(snapshot_value, self.mutable_values)]

    def is_current(self, model: nn.Module) -> bool:
        objects = list(chain.from_iterable(self.views))
        return (
            model is self.model
            and len(objects) == len(self.objects)
            and all(map(is_, objects, self.objects))
            and self.read_contents() == self.contents
        )


def snapshot_value(value: Any) -> Any:
    """Return an immutable value that changes when `value` is mutated."""
    if isinstance(value, Tensor):
        return value.tolist()
    return value if isinstance(value, IMMUTABLE_TYPES) else repr(value)


def is_builtin(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torchbgs.")


def find_external_modules(model: nn.Module) -> set[str]:
    """Return the names of the Python modules, outside torch and this package, that define parts of `model`."""
    names = {base.__module__ for module in model.modules() for base in type(module).__mro__}
    return {name for name in names if name.partition(".")[0] not in ("torch", "torchbgs", "builtins")}


@cache
def compute_source_digest(*module_names: str) -> str:
    """Hash the code of this package's modules in `module_names`, and of all those that they import."""
    digests: dict[str, str] = {}
    pending = list(module_names)
    while pending:
        name = pending.pop()
        if name in digests or not name.startswith("torchbgs.") or name not in sys.modules:
            continue
        tree = ast.parse(Path(str(sys.modules[name].__file__)).read_bytes())
        digests[name] = compute_code_digest(tree)
        for statement in tree.body:
            if isinstance(statement, ast.ImportFrom):
                submodules = {f"{statement.module}.{alias.name}" for alias in statement.names}
                pending += submodules & sys.modules.keys() or [str(statement.module)]
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


def compute_code_digest(tree: ast.Module) -> str:
    """Hash `tree` without its docstrings, which are removed in place. Comments and layout are not in it."""
    scopes: list[Any] = [tree]
    for scope in scopes:
        if ast.get_docstring(scope, clean=False) is not None:
            del scope.body[0]
        scopes += [node for node in scope.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()
