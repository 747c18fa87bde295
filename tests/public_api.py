"""Writes the listing of public names and signatures, and the reference page, from the code.

Run `python -m tests.public_api` after adding a public name or changing its docstring.
"""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ndflow as nf

ROOT = Path(__file__).parent.parent
LISTING, REFERENCE = ROOT / "tests/public_api.txt", ROOT / "docs/reference.md"
COMMAND = "python -m tests.public_api"
#: The other methods of arrays, like the rest of `ndflow.numpy`, follow the NumPy that is installed.
OWN_ARRAY_METHODS = ("numpy", "to_device")

HEADER = f"""\
# Reference

Built from the docstrings by `{COMMAND}`. Apart from the one function below, `ndflow.numpy` has NumPy's
names and arguments; [Coverage](coverage.md) lists them.
"""


class Entry(NamedTuple):
    name: str
    value: Any
    is_member: bool = False


def signature(entry):
    """The parameters and their defaults, with no annotations, which may change freely."""
    value = entry.value
    if not (inspect.isfunction(value) or value in (nf.GradientTape, nf.TensorSpec, nf.Variable)):
        return ""
    parameters = list(inspect.signature(value).parameters.values())[entry.is_member :]
    bare = [each.replace(annotation=each.empty) for each in parameters]
    text = str(inspect.Signature(bare))
    for each in bare:
        if isinstance(each.default, type):
            text = text.replace(repr(each.default), each.default.__name__)
    return text


def _with_members(name, value):
    yield Entry(name, value)
    if isinstance(value, type):
        members = OWN_ARRAY_METHODS if value is nf.Array else sorted(vars(value))
        for member in members:
            found = inspect.unwrap(getattr(value, member)) if not member.startswith("_") else None
            if inspect.isfunction(found) or isinstance(found, property):
                yield Entry(f"{name}.{member}", found, is_member=True)


def _is_documented_here(value):
    is_dtype = any(value is getattr(nf.numpy, name) for name in nf.__all__ if name in np.sctypeDict)
    return callable(value) and not is_dtype


def sections():
    """For each heading, the entries that have docstrings and the names that are plain values."""
    for module in (nf, nf.config, nf.tree, nf.jax, nf.tensorflow, nf.torch):
        entries, values = [], []
        for name in sorted(module.__all__, key=str.lower):
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            if not _is_documented_here(value):
                values.append(full_name)
            elif value.__name__ != name and value.__name__ in module.__all__:
                entries.append(Entry(full_name, value.__name__))
            else:
                entries += _with_members(full_name, value)
        yield f"`{module.__name__}`", entries, values + ["ndflow.bfloat16"] * (module is nf)
    own = nf.numpy.experimental_enable_numpy_behavior
    yield "`ndflow.numpy`", [Entry(f"ndflow.numpy.{own.__name__}", own)], []
    compiled = nf.function(abs)
    members = list(_with_members("compiled", type(compiled)))[1:]
    yield "What `ndflow.function` returns", [*members, Entry("explanation", type(compiled.explain(1.0)))], []


def _line(entry):
    return f"{entry.name} = {entry.value}" if isinstance(entry.value, str) else entry.name + signature(entry)


def listing():
    lines = [line for _, entries, values in sections() for line in [*map(_line, entries), *values]]
    return "\n".join(sorted(lines)) + "\n"


def description(entry):
    if isinstance(entry.value, str):
        return f"Another name for `{entry.value}`."
    return inspect.cleandoc(entry.value.__doc__ or "")


def reference():
    blocks = [HEADER.rstrip()]
    for heading, entries, values in sections():
        blocks.append(f"## {heading}")
        if values:
            blocks.append("Modules, dtypes and constants: " + ", ".join(f"`{name}`" for name in values) + ".")
        for entry in entries:
            name = entry.name.removeprefix("ndflow.")
            level = "####" if entry.is_member and name != entry.name else "###"
            blocks += [f"{level} `{name}{signature(entry)}`", description(entry)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    LISTING.write_text(listing())
    REFERENCE.write_text(reference())
