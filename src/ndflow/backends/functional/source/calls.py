"""How `wrap` calls the user's function while a graph is built: by running it, or from its source.

Running it follows any Python, but unrolls loops and cannot branch on data. The source serves where that
matters, if all of it is understood.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndflow.backends.functional.source.capture import CapturedCall
from ndflow.core import trees
from ndflow.core.array import Array
from ndflow.core.errors import NoValueError
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.structured import View
from ndflow.primitives.creation import copy
from ndflow.transforms import replay
from ndflow.transforms.conversion.entry import call_converted


def _run_captured(captured_call: CapturedCall, owned: set[int]) -> Any:
    tracer, build = captured_call.trace(owned)
    program = tracer.program
    return build(replay.run(program, [tracer.captured[var] for var in program.inputs]))


def call_in_graph(function: Callable[..., Any], args: Any, kwargs: Any, keeps_loops: bool = True) -> Any:
    """The arrays among the arguments are the function's own, and nothing else shares their memory.

    Unless it `keeps_loops`, every loop that can be unrolled is.
    """
    owned = {id(leaf) for leaf in trees.flatten((args, kwargs))[0] if isinstance(leaf, Array)}
    captured_call = reason = None
    try:
        captured_call = CapturedCall(function, (*args, *kwargs.values()), tuple(kwargs) or None)
        if captured_call.is_preferred(keeps_loops):
            return _run_captured(captured_call, owned)
    except Unsupported as error:
        captured_call, reason = None, error
    if captured_call is not None and captured_call.has_writes():
        for term, array in captured_call.input_values.items():
            if type(term) is View and id(array) in owned:
                captured_call.input_values[term] = copy(array)
                owned.add(id(captured_call.input_values[term]))
    try:
        return call_converted(function, *args, **kwargs)
    except NoValueError as error:
        try:
            if captured_call is not None:
                return _run_captured(captured_call, owned)
        except Unsupported as unsupported:
            reason = unsupported
        location = "" if reason is None or reason.site is None else f" (at {reason.site})"
        error.add_note(f"Its own loops and branches could not become the graph's, since {reason}{location}.")
        raise
