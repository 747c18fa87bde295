"""The examples in the installed NumPy's docstrings give the same numbers in ndflow."""

import ast
import builtins
import contextlib
import copy
import doctest
import io
import re
import warnings

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core import trees
from ndflow.numpy.registry import SUBMODULES
from tests.modes import composing, plain

#: Examples that print plots, touch files or the process's settings, run for long, or differ from run to run.
NOT_RUN = re.compile(
    r"plt\b|matplotlib|scipy|tempfile|open\(|\.save|tofile|timeit|%time|np\.(test|info|show_|get_include)"
    r"|empty(_like)?\(|np\.ndarray\(|seterr|setbufsize|set_printoptions|ctypes|torch|10\*\*[6-9]|\d{7}\)"
    r"|\bid\(|PCG64\(\)|range\(500\)|/ ?\d{5,}\."
)

# NumPy's docstrings use this directive of its own doctest runner. The parser refuses unknown ones.
doctest.register_optionflag("SKIPBLOCK")

#: The docstrings in which some example differs, and why.
DIFFERENCES = {
    "asarray": "NumPy's subclasses of its array are no subclasses of ndflow's",
    "bmat": "a string of names is looked up in the caller's frame, which under a transform is ndflow's",
    "isreal": "under a transform an array of strings counts as real",
    "ndarray.resize": "a transform cannot follow an array whose size changes in place",
}


def docstrings():
    owners = {"": np, "linalg.": np.linalg, "fft.": np.fft, "random.": np.random}
    owners |= {"lib.stride_tricks.": np.lib.stride_tricks, "ndarray.": np.ndarray, "ufunc.": np.ufunc}
    found = {}
    for prefix, owner in owners.items():
        for name in sorted(getattr(owner, "__all__", None) or dir(owner)):
            value = getattr(owner, name, None)
            if not name.startswith("_") and type(value) is not type(np) and ">>>" in (value.__doc__ or ""):
                found.setdefault(value.__doc__, prefix + name)
    return {name: text for text, name in found.items()}


def namespace_for(xp):
    """Globals in which NumPy, however it is imported, is `xp`, and an unseeded generator is repeatable."""

    def importing(name, *args, **kwargs):
        if xp is tnp and name in ("numpy", *SUBMODULES):
            module = builtins.__import__(f"ndflow.{name}", *args, **kwargs)
            return tnp if module is nf else module
        return builtins.__import__(name, *args, **kwargs)

    return {"np": xp, "__name__": "example", "__builtins__": vars(builtins) | {"__import__": importing}}


def values(text, xp):
    """For each example, its value (None for a statement), or the exception that it raises."""
    namespace, results = namespace_for(xp), []
    np.random.seed(0)
    for example in doctest.DocTestParser().get_examples(text):
        source = example.source.replace("default_rng()", "default_rng(0)")
        try:
            if NOT_RUN.search(source):
                raise NameError
            body = ast.parse(source).body
            run = eval if len(body) == 1 and isinstance(body[0], ast.Expr) else exec
            value = run(source, namespace)
            results.append(trees.map_leaves(snapshot, value))
        except Exception as error:
            results.append(error)
    return results


def snapshot(leaf):
    return copy.copy(plain(leaf)) if isinstance(leaf, (nf.Array, np.ndarray)) else leaf


def is_numeric(value):
    leaves = [] if isinstance(value, Exception) else trees.flatten(value)[0]
    kinds = (bool, int, float, complex, np.generic, np.ndarray)
    return bool(leaves) and all(
        isinstance(leaf, kinds) and np.asarray(leaf).dtype.kind in "biufc" for leaf in leaves
    )


def agree(ours, theirs):
    if not is_numeric(ours) or len(trees.flatten(ours)[0]) != len(trees.flatten(theirs)[0]):
        return False
    for a, b in zip(*[map(np.asarray, trees.flatten(each)[0]) for each in (ours, theirs)], strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        error = np.finfo(b.dtype).resolution ** 0.6 if b.dtype.kind in "fc" else 0
        if not (np.allclose(a, b, error, error, equal_nan=True) if error else np.array_equal(a, b)):
            return False
    return True


@contextlib.contextmanager
def contained():
    state = np.random.get_state()
    with warnings.catch_warnings(), np.errstate(all="ignore"), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        yield
    np.random.set_state(state)


@pytest.mark.parametrize("context", [contextlib.nullcontext, composing])
def test_numeric_examples_agree(context, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    total, differing = 0, []
    for name, text in docstrings().items():
        with contained():
            expected = values(text, np)
            with context():
                found = values(text, tnp)
            for example, ours, theirs in zip(
                doctest.DocTestParser().get_examples(text), found, expected, strict=True
            ):
                total += is_numeric(theirs)
                if is_numeric(theirs) and not agree(ours, theirs):
                    differing.append((name, f"{example.source.strip()} gives {ours!r}, not {theirs!r}"))
    print(f"{total - len(differing)} of {total} agree")
    assert total > 1000 and len(differing) <= 0.02 * total, differing
    assert not [f"{name}: {report}" for name, report in differing if name not in DIFFERENCES]
