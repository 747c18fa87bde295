"""Writes the page that lists SciPy's functions with rules, and counts them against `jax.scipy`.

Run `python -m tests.scipy.listings` after adding a rule.
"""

import importlib
import itertools
import pathlib
from types import ModuleType

import jax
import scipy

import ndflow as nf
from ndflow.scipy import counterpart
from ndflow.scipy.lookup import PARTS
from ndflow.scipy.stats.univariate import families

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "scipy-coverage.md"
VERSIONS = "SciPy {}.{} and JAX {}.{}".format(*scipy.__version__.split(".")[:2], *jax.__version_info__[:2])
NOTICE = f"Generated for {VERSIONS} by `python -m tests.scipy.listings`."

HEADER = f"""\
# Coverage of SciPy

`ndflow.coverage("scipy")` gives the first table as a dict. A **native** function differentiates, batches and
compiles, with the options that [SciPy and pandas](scipy.md) describes. A **host** call batches and compiles,
and has no derivative.

{NOTICE}
"""


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def has_formula(distribution, method):
    family = families.get(type(distribution))
    return method in (vars(counterpart(distribution)) if family is None else family.formulas)


def against_jax():
    """Whether it is native, for each function or distribution's method that `jax.scipy` and SciPy share."""
    coverage, found = nf.coverage("scipy"), {}
    for part in sorted(PARTS):
        try:
            theirs, original = importlib.import_module(f"jax.{part}"), importlib.import_module(part)
        except ModuleNotFoundError:
            continue
        for name in sorted(set(dir(theirs)) & set(original.__all__)):
            label, member = f"{part.removeprefix('scipy.')}.{name}", getattr(theirs, name)
            is_native, own = coverage.get(label) == "native", getattr(original, name)
            if not isinstance(member, ModuleType):
                found[label] = is_native
            elif part == "scipy.stats":
                methods = [each for each in dir(member) if not each.startswith("_") and hasattr(own, each)]
                found |= {f"{label}.{each}": is_native and has_formula(own, each) for each in methods}
    return found


def comparison():
    shared = against_jax()
    return (
        f"Of the {len(shared)} functions and methods of distributions that `jax.scipy` and SciPy share in "
        f"these modules,\n{sum(shared.values())} are native. The others are "
        f"{quoted(name for name, is_native in shared.items() if not is_native)}."
    )


def page():
    coverage = nf.coverage("scipy")
    lines = [HEADER, "| Module | How | Count | Functions |", "|---|---|---|---|"]
    for module, names in itertools.groupby(coverage, lambda name: name.rpartition(".")[0]):
        names = list(names)
        for how in ("native", "host"):
            if listed := [name.rpartition(".")[2] for name in names if coverage[name] == how]:
                lines.append(f"| `{module}` | {how} | {len(listed)} | {quoted(listed)} |")
    lines += ["", "## Distributions of one variable", "", "| Native methods | Distributions |", "|---|---|"]
    by_methods = {}
    for family in sorted(families.values(), key=lambda family: family.name):
        by_methods.setdefault(tuple(sorted(family.formulas)), []).append(family.name)
    lines += [f"| {quoted(methods)} | {quoted(names)} |" for methods, names in sorted(by_methods.items())]
    return "\n".join([*lines, "", "## Against `jax.scipy`", "", comparison()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
    print(comparison())
