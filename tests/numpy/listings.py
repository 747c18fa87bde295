"""Writes what is generated from the registry: the coverage page, and the stubs that editors read.

Run `python -m tests.numpy.listings` after adding a function or a method.
"""

import importlib
import inspect
import itertools
import pathlib
import sys
import textwrap
from types import ModuleType

import numpy as np

import ndflow as nf
from ndflow.numpy.ufuncs import Ufunc

ROOT = pathlib.Path(__file__).parents[2]
NUMPY_VERSION = "NumPy " + ".".join(np.__version__.split(".")[:2])
NOTICE = f"Generated for {NUMPY_VERSION} by `python -m tests.numpy.listings`."
STUB_HEADER = f"# {NOTICE}\n# ruff: noqa\n# fmt: off\n"

COVERAGE_HEADER = """\
# Coverage

Every function of NumPy works in `ndflow.numpy`. `ndflow.coverage()` says how, and gives this table as a dict.

- A **native** function is composed from ndflow's primitives, so it differentiates, batches and compiles.
  Functions that touch no array data, such as `result_type`, count as native.
- A **host** call runs in NumPy. It works under every transform, but has no derivative and is not fused.
  A native function also becomes a host call when it is given strings, objects, dates or records.
"""


def coverage_page():
    coverage, lines = nf.coverage(), [COVERAGE_HEADER, NOTICE]
    for module, names in itertools.groupby(coverage, lambda name: name.rpartition(".")[0]):
        names = list(names)
        lines += [
            "",
            f"## `{f'ndflow.numpy.{module}'.rstrip('.')}`",
            "",
            "| How | Count | Functions |",
            "|---|---|---|",
        ]
        for how in ("native", "host"):
            if listed := [f"`{name.rpartition('.')[2]}`" for name in names if coverage[name] == how]:
                lines.append(f"| {how} | {len(listed)} | {', '.join(listed)} |")
    return "\n".join(lines) + "\n"


def _definitions():
    """By identity, the module and the name under which each public object of `ndflow.numpy` is defined."""
    found = {}
    for module_name, module in sorted(sys.modules.items()):
        if not module_name.startswith("ndflow.numpy.") or hasattr(module, "__path__"):
            continue
        source = inspect.getsource(module)
        for name, value in vars(module).items():
            if any(f"\n{start}" in source for start in (f"def {name}(", f"class {name}", f"{name} = ")):
                found.setdefault(id(value), (module_name, name))
    return found


def namespace_stub(module):
    definitions, imports, lines = _definitions(), {}, []
    original = importlib.import_module(module.__name__.removeprefix("ndflow."))
    for name in sorted(module.__all__):
        value = getattr(module, name)
        origin, defined_as = definitions.get(id(value), (original.__name__, name))
        if isinstance(value, Ufunc):
            lines.append(f"{name}: _Ufunc")
        elif value is nf.Array:
            lines.append(f"{name} = _Array")
        elif isinstance(value, ModuleType) and value.__name__.startswith("ndflow"):
            imports.setdefault(module.__name__, []).append(f"{name} as {name}")
        elif defined_as == name or value is getattr(original, name, ...):
            imports.setdefault(origin if defined_as == name else original.__name__, []).append(
                f"{name} as {name}"
            )
        else:
            imports.setdefault(origin, []).append(f"{defined_as} as _{name}")
            lines.append(f"{name} = _{name}")
    if module is nf.numpy:
        imports |= {"ndflow.core.array": ["Array as _Array"], "ndflow.numpy.ufuncs": ["Ufunc as _Ufunc"]}
        imports["ml_dtypes"] = ["bfloat16 as bfloat16"]
    statements = [
        textwrap.fill(
            f"from {origin} import ({', '.join(each.replace(' ', '~') for each in names)})",
            110,
            subsequent_indent="    ",
        ).replace("~", " ")
        for origin, names in sorted(imports.items())
    ]
    return STUB_HEADER + "\n".join([*statements, *lines]) + "\n"


def _method_line(name, function):
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in list(signature.parameters.values())[1:]
    ]
    words = str(signature.replace(parameters=parameters, return_annotation=signature.empty))[1:-1].split(", ")
    typed = [
        word
        if word in ("*", "/")
        else word.replace("=Ellipsis", ": Any = ...")
        if "=" in word
        else f"{word}: Any"
        for word in words
        if word
    ]
    result = "_Array" if signature.return_annotation == "Array" else "Any"
    return f"    def {name}({', '.join(['self', *typed])}) -> {result}: ..."


def members_stub():
    lines = [
        "from typing import Any",
        "from ndflow.core.array import Array as _Array",
        "from ndflow.runtime._native import ArrayBase",
        "class Members(ArrayBase):",
        "    def __init__(self, *args: Any, **kwargs: Any) -> None: ...",
    ]
    for name, member in sorted(vars(nf.Array).items()):
        if name.startswith("_") and name not in ("__array__", "__iter__", "__complex__", "__round__"):
            continue
        if isinstance(member, property):
            lines.append(f"    {name}: {'_Array' if name in ('T', 'mT', 'real', 'imag') else 'Any'}")
        elif callable(member):
            lines.append(_method_line(name, member))
    return STUB_HEADER + "\n".join(lines) + "\n"


def listings():
    """The text of each generated file, by its path."""
    files = {"docs/coverage.md": coverage_page(), "src/ndflow/core/members.pyi": members_stub()}
    for module in (nf.numpy, nf.numpy.lib, nf.numpy.linalg, nf.numpy.random):
        files[f"src/{module.__name__.replace('.', '/')}/__init__.pyi"] = namespace_stub(module)
    return {ROOT / path: text for path, text in files.items()}


if __name__ == "__main__":
    for path, text in listings().items():
        path.write_text(text)
