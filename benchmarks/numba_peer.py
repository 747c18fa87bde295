"""Numba's versions of a program: plain, and with `parallel=True` where a loop says `prange`.

They are kept in Numba's cache on disk. `python -m benchmarks.numba_peer` fills it ahead of a timed run.
"""

import warnings
from types import CodeType, FunctionType

import numba
from numba.core.errors import NumbaWarning

from benchmarks import loops, programs
from benchmarks.isolation import attempt
from benchmarks.rewrites import load, numba_loops


def _names(code):
    return set(code.co_names).union(*[_names(each) for each in code.co_consts if isinstance(each, CodeType)])


def _plain(function):
    return getattr(function, "py_func", function)


def _callees(function):
    found = {name: function.__globals__.get(name) for name in _names(function.__code__)}
    return {name: each for name, each in found.items() if isinstance(_plain(each), FunctionType)}


def _reached(function, seen=()):
    """The function and all that it calls, once for each way to reach it. A recursive call ends its way."""
    function = _plain(function)
    yield function
    for callee in () if function in seen else _callees(function).values():
        yield from _reached(callee, (*seen, function))


def with_numba(function, parallel=False):
    """A copy of the function under `njit`, which calls such copies of its helpers."""
    warnings.simplefilter("ignore", NumbaWarning)
    reached, copies = list(_reached(function)), {}
    # Numba cannot load a recursive function from its cache.
    cache = not any(each in map(_plain, _callees(each).values()) for each in reached)

    def jitted(function):
        plain = _plain(function)
        if plain not in copies:
            namespace = dict(plain.__globals__)
            copy = FunctionType(plain.__code__, namespace, plain.__name__, plain.__defaults__)
            # The cache tells functions apart by name, and not by their options.
            copy.__qualname__ += "_on_threads" * parallel
            options = getattr(function, "targetoptions", {}) | {"nopython": True, "cache": cache}
            copies[plain] = numba.jit(
                copy, **options, parallel=parallel and "prange" in _names(plain.__code__)
            )
            namespace |= {name: jitted(each) for name, each in _callees(plain).items()}
        return copies[plain]

    return jitted(function)


def versions(program):
    """By contender's name, functions that take the program's arguments and return what it does.

    A rewrite of an array program returns the written arguments too.
    """
    if program in loops.PROGRAMS:
        serial, threaded = program.function, getattr(numba_loops, program.name, None)
    else:
        serial = threaded = load("numba").get(program.name)
    found = {"Numba": with_numba(serial)} if serial else {}
    if threaded and any("prange" in _names(each.__code__) for each in _reached(threaded)):
        found["Numba's threads"] = with_numba(threaded, parallel=True)
    return found


def _compile(program, function):
    function(*program.make_arguments("full", 0))
    yield from ()


if __name__ == "__main__":
    for program in (*loops.PROGRAMS, *programs.PROGRAMS):
        for who, function in versions(program).items():
            print(program.name, list(attempt(who, _compile(program, function)))[-1], flush=True)
