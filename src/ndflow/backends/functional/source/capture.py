"""Captures a call for a back end, whose arrays have no host memory, and converts it to primitives."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ndflow.backends.functional.functionalize import is_inferring_shapes
from ndflow.backends.functional.source.interpreter import BackendInterpreter
from ndflow.backends.functional.source.padding import is_dynamic
from ndflow.backends.functional.source.predication import ControlFlowConverter
from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.errors import Site
from ndflow.core.promotion import NUMPY, common_dtype, current_policy
from ndflow.core.sizes import UnknownSize, size_of
from ndflow.frontend.arguments import Keywords, get_definition_site, name_arguments
from ndflow.frontend.ast.externals import ShapeHistory
from ndflow.frontend.ast.interpreter import AstInterpreter, CaptureOptions, capture_call
from ndflow.frontend.ast.values import UNBOUND
from ndflow.ir.analysis import cost
from ndflow.ir.analysis.control_flow import branches_on_data
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.ops import WRITING
from ndflow.ir.passes.address_erasure import erase_addresses
from ndflow.ir.passes.dce import eliminate_dead_code
from ndflow.ir.passes.list_elimination import eliminate_lists
from ndflow.ir.passes.loop_vectorization import vectorize_loops
from ndflow.ir.passes.move_checking import check_moves
from ndflow.ir.passes.runner import run_passes
from ndflow.ir.passes.static_errors import make_errors_static
from ndflow.ir.structured import BoxingSpec, Loop, Op, View
from ndflow.primitives.conversion import WeakArray, as_array, is_weak, typed
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import index
from ndflow.transforms.tracing import Tracer

#: Loops that would give more operations than this are not unrolled.
_MAX_UNROLLED = 100


class CapturedCall:
    """One call, captured from its source. The constructor may raise `Unsupported`, and runs no user code."""

    def __init__(
        self, function: Callable[..., Any], values: Sequence[Any], names: Keywords, is_reused: bool = False
    ) -> None:
        if current_policy() != NUMPY:
            raise Unsupported("it has another promotion mode than NumPy's")
        interpreters: list[Any] = []

        def make_interpreter(*arguments: Any) -> AstInterpreter:
            interpreters.append(BackendInterpreter(*arguments, is_reused))  # type: ignore[call-arg]
            return interpreters[-1]

        self.site = get_definition_site(function)
        parameters, options = (
            name_arguments(function, len(values), names),
            CaptureOptions(ShapeHistory(), False),
        )
        self._program = capture_call(
            function, values, names or (), parameters, self.site, options, make_interpreter
        ).program
        inputs = interpreters[-1].externals
        self.guards, self.input_values, self.registers = inputs.guards, inputs.input_values, inputs.registers
        #: Once it is traced: each loop, and why it is serial, or None if it is vectorized.
        self.verdicts: list[tuple[Site, str | None]] = []

    def is_preferred(self, keeps_loops: bool = True) -> bool:
        """Whether running the Python would need data, or, if it `keeps_loops`, would unroll a long one."""
        has_loop = Loop in map(type, self._program.statements())
        is_long = keeps_loops and cost.estimate_unrolled_size(self._program.body) > _MAX_UNROLLED and has_loop
        return is_long or branches_on_data(self._program)

    def has_writes(self) -> bool:
        return any(type(x) is Op and x.name in WRITING for x in self._program.statements())

    def trace(
        self, owned: Collection[int], may_write: bool = False
    ) -> tuple[Tracer, Callable[[Sequence[Array]], Any]]:
        """The program of primitives, and a function from its outputs to the call's result.

        The inputs whose ids are in `owned` may end in any state. Others are written only if it `may_write`.
        """
        program, body = self._program, self._program.body
        last = body[-1] if body else None
        if program.epilogue or type(last) is not Op or last.name != "host":
            raise Unsupported("it assigns to a global or an attribute, or never returns")
        make_errors_static(program, self.site)
        run_passes(program, [eliminate_lists])
        live_out = [
            term for term, x in self.input_values.items() if type(term) is View and id(x) not in owned
        ]
        if not check_moves(program, live_out).isdisjoint(live_out) and not may_write:
            raise Unsupported("it writes to an array that is not one of its arguments")
        sizes = [term for term, x in self.input_values.items() if isinstance(x, UnknownSize)]
        eliminate_dead_code(program)
        self.verdicts = vectorize_loops(program, sizes)
        run_passes(program, [erase_addresses, eliminate_dead_code])
        values = {term: (x, ()) if type(term) is View else x for term, x in self.input_values.items()}
        converter, tracer = ControlFlowConverter(program, values), Tracer()
        with tracer.active(), scopes.setting(is_inferring_shapes, True):
            try:
                converter.convert_body(body[:-1], True)
                results = _ResultBoxing(converter, tracer, last, may_trim=bool(sizes))
                build = results.make_builder(program.python_callbacks[last.params["host"]][0])
            except Unsupported as error:
                error.site = error.site or converter.site
                raise
            except (LookupError, TypeError, ValueError) as error:
                raise Unsupported(f"one of its paths cannot be traced ({error})") from error
        return tracer, build


class _ResultBoxing:
    """Follows the boxing spec with which compiled code would return its result to Python."""

    def __init__(self, converter: ControlFlowConverter, tracer: Tracer, op: Op, may_trim: bool) -> None:
        self._converter, self._tracer, self._may_trim = converter, tracer, may_trim
        self._words: Iterator[Any] = iter(op.operands)

    def make_builder(self, spec: Any) -> Callable[[Sequence[Array]], Any]:
        kind, *parts = spec
        if kind == BoxingSpec.CONSTANT:
            return lambda outputs: parts[0]
        if kind == BoxingSpec.CALL:
            function, items = parts[0] or (lambda *items: items), list(map(self.make_builder, parts[1]))
            return lambda outputs: function(*[item(outputs) for item in items])
        value, counts = self._read_value(spec)
        if any(map(is_dynamic, counts)) and not self._may_trim:
            raise Unsupported("the shape of its result depends on data")
        if not is_dynamic(value):
            return lambda outputs: value
        first, arrays = len(self._tracer.program.outputs), [value, *filter(is_dynamic, counts)]
        self._tracer.program.outputs += map(self._tracer.variable, arrays)

        def build(outputs: Sequence[Array]) -> Any:
            array, *sizes = outputs[first : first + len(arrays)]
            key = [slice(size_of(sizes.pop(0)) if is_dynamic(count) else None) for count in counts]
            return index(array, key=(*key, ...)) if len(arrays) > 1 else array

        return build

    def _read_value(self, spec: Any) -> tuple[Any, list[Any]]:
        """A number or a padded array, and its sizes."""
        (kind, *parts), converter = spec, self._converter
        if kind == BoxingSpec.SCALAR:
            term = next(self._words)
            if parts[1] == 2:
                next(self._words)
            array = converter.get_scalar(term)
            return WeakArray.of(array) if parts[1] == 1 and array.dtype.kind in "if" else array, []
        if kind == BoxingSpec.ARRAY:
            array, _ = converter.get_value(next(self._words)), next(self._words)
            counts = [converter.get_value(next(self._words)) if size is None else size for size in parts[1]]
            for _ in range((parts[2] or ()).count(None)):
                next(self._words)
            return array, counts
        if kind == BoxingSpec.EITHER:
            return self._read_union(parts[0])
        if kind == BoxingSpec.CONSTANT and (
            parts[0] is UNBOUND or isinstance(parts[0], (int, float, np.number))
        ):
            return parts[0], []
        raise Unsupported("it returns something other than arrays and numbers, or that differs between paths")

    def _read_union(self, alternatives: Any) -> tuple[Any, list[Any]]:
        """A Python number on one path, such as the 0 that a sum starts from, takes the form of the others."""
        tag = self._converter.get_scalar(next(self._words))
        cases = [(tag_value, *self._read_value(spec)) for tag_value, (spec, _) in enumerate(alternatives)]
        cases = [x for x in cases if x[1] is not UNBOUND]
        strong = [x for x in cases if not is_weak(x[1])]
        if len(strong) > 1:
            raise Unsupported("the dtype or the rank of its result depends on data")
        dtype = common_dtype(*[typed(value)[1] for _, value, _ in cases])
        result = as_array(cases[0][1], dtype)
        for tag_value, value, _ in cases[1:]:
            result = where(tag == tag_value, as_array(value, dtype), result)
        return result, strong[0][2] if strong else []
