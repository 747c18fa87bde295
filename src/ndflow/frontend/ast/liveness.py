"""Which names Python statements load and assign, and which of them are live after each statement.

A variable that is dead where paths join needs no storage, and its array no reference count. A graph break
passes an outlined function only the variables that are live at its start.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence

Names = frozenset[str]

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
#: These exhaust a generator expression before they return.
_CONSUMERS = ("sum", "min", "max", "any", "all", "list", "tuple", "sorted")
#: The context managers that are known to propagate every exception.
_PROPAGATING_MANAGERS = {
    *("open", "tqdm", "trange", "errstate", "printoptions", "catch_warnings", "File", "Dataset", "Progress"),
    *("TemporaryDirectory", "Pool", "ThreadPoolExecutor", "ProcessPoolExecutor", "saving", "promotion"),
}


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """`nodes` and their descendants, except the insides of definitions and the targets of comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from walk_scope([node.iter, *node.ifs])
        elif not isinstance(node, DEFINITIONS):
            yield from walk_scope(ast.iter_child_nodes(node))


def find_loaded_names(nodes: Iterable[ast.AST]) -> Names:
    """The names that `nodes` may read, including the free variables of nested functions."""
    names = Names()
    for node in nodes:
        loaded = find_loaded_names(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            loaded = Names([node.id])
        elif isinstance(node, ast.AugAssign):
            loaded |= find_assigned_names([node.target])
        elif isinstance(node, ast.Nonlocal):
            loaded = Names(node.names)
        elif isinstance(node, COMPREHENSIONS):
            loaded -= find_assigned_names(generator.target for generator in node.generators)
            loaded |= find_loaded_names([node.generators[0].iter])
        elif isinstance(node, (ast.FunctionDef, ast.Lambda)):
            loaded -= _find_local_names(node)
            loaded |= find_loaded_names([node.args, *getattr(node, "decorator_list", ())])
        names |= loaded
    return names


def find_assigned_names(nodes: Iterable[ast.AST]) -> Names:
    """The names that `nodes` may bind or delete."""
    names: set[str] = set()
    for node in walk_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        else:
            names.update(filter(None, (getattr(node, "name", None), getattr(node, "rest", None))))
    return Names(names)


def _find_local_names(definition: ast.FunctionDef | ast.Lambda) -> Names:
    children = list(ast.iter_child_nodes(definition))
    declared = [node.names for node in walk_scope(children) if isinstance(node, (ast.Global, ast.Nonlocal))]
    return find_assigned_names(children).difference(*declared)


def may_suppress_exceptions(statement: ast.With) -> bool:
    callees = [getattr(item.context_expr, "func", None) for item in statement.items]
    return any(
        getattr(callee, "id", getattr(callee, "attr", None)) not in _PROPAGATING_MANAGERS
        for callee in callees
    )


class Liveness:
    """The backward dataflow analysis of a block, after which the names in `live_out` are live."""

    def __init__(
        self, body: Sequence[ast.stmt], live_out: Names = frozenset(), always: Names = frozenset()
    ) -> None:
        #: The names that are live after a statement, and at the start of each iteration of a loop.
        self.live_after: dict[ast.stmt, Names] = {}
        self.live_at_header: dict[ast.stmt, Names] = {}
        self.live_in = self._visit_block(body, live_out, (Names(), Names()), always)

    def _visit_block(
        self, body: Sequence[ast.stmt], live: Names, exits: tuple[Names, Names], always: Names
    ) -> Names:
        """`exits` are live at a `break` and at a `continue`, and `always` is live at every statement."""
        for node in reversed(body):
            if isinstance(node, (ast.Break, ast.Continue)):
                live = exits[isinstance(node, ast.Continue)]
            elif isinstance(node, (ast.Return, ast.Raise)):
                live = Names()
            self.live_after[node] = live = live | always
            live = self._visit_statement(node, live, exits, always)
        return live | always

    def _visit_statement(
        self, node: ast.stmt, live: Names, exits: tuple[Names, Names], always: Names
    ) -> Names:
        visit = functools.partial(self._visit_block, exits=exits, always=always)
        if isinstance(node, ast.If):
            return find_loaded_names([node.test]) | visit(node.body, live) | visit(node.orelse, live)
        if isinstance(node, (ast.For, ast.While)):
            first = node.target if isinstance(node, ast.For) else node.test
            killed = find_assigned_names([first]) if isinstance(node, ast.For) else Names()
            header = visit(node.orelse, live) | find_loaded_names([first])
            # A second pass adds nothing to the header, but propagates all of it to the statements inside.
            for _ in range(2):
                header |= visit(node.body, header, exits=(live, header)) - killed
            self.live_at_header[node] = header
            return header | find_loaded_names([node.iter]) if isinstance(node, ast.For) else header
        if isinstance(node, ast.Try):
            live = visit(node.finalbody, live)
            in_handlers = always.union(*[visit(handler.body, live) for handler in node.handlers])
            in_handlers |= find_loaded_names(handler.type for handler in node.handlers if handler.type)
            live = visit(node.body, visit(node.orelse, live), always=in_handlers)
            return live | find_loaded_names(node.finalbody)
        if isinstance(node, ast.Match):
            return find_loaded_names([node]).union(live, *[visit(case.body, live) for case in node.cases])
        if isinstance(node, ast.With):
            live_in = visit(node.body, live) | find_loaded_names(node.items)
            return live_in | live if may_suppress_exceptions(node) else live_in
        if isinstance(node, ast.Assign):
            live -= find_assigned_names(node.targets)
        elif isinstance(node, ast.AnnAssign) and node.value is not None:
            live -= find_assigned_names([node.target])
        return live | find_loaded_names([node])


class FunctionScope:
    """The variables of one function definition."""

    def __init__(self, definition: ast.FunctionDef | ast.Lambda) -> None:
        nodes = list(walk_scope(ast.iter_child_nodes(definition)))
        self.globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self.locals = _find_local_names(definition)
        self.is_generator = any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in nodes)
        consumed = {
            argument
            for node in nodes
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) in _CONSUMERS
            for argument in node.args
        }
        #: The locals that nested functions and generator expressions may read, at any time.
        self.captured = Names()
        for node in nodes:
            if isinstance(node, (ast.FunctionDef, ast.Lambda)):
                self.captured |= self.locals & find_loaded_names([node]) - _find_local_names(node)
            elif isinstance(node, (*DEFINITIONS, ast.GeneratorExp)) and node not in consumed:
                self.captured |= self.locals & find_loaded_names([node])
        body = definition.body if isinstance(definition, ast.FunctionDef) else []
        self.liveness = Liveness(body, always=self.captured)


@functools.lru_cache(maxsize=1024)
def get_scope(definition: ast.FunctionDef | ast.Lambda) -> FunctionScope:
    return FunctionScope(definition)
