"""The AST front end: captures one call of a function as a structured program, from its source.

An abstract interpreter walks the syntax tree. It folds constants, and emits an operation for everything else.
It runs none of the user's code and mutates none of the user's objects, so it can raise `Unsupported` at any
point. Handlers are functions that take a `Context`, and no two modules import each other in a cycle.

Reading order:

- `interpreter`: the entry point `capture_call`; `context`: the interface that it gives to handlers;
- `source` and `liveness`: a function's syntax tree, and its scopes and live variables;
- `values`, `types` and `flow`: symbolic values, their types, and how branches and loops merge them;
- `statements`, `expressions`, `calls`, `for_loops` and `names`: one handler for each kind of syntax;
- `operators`, `subscripts` and `attributes`: the data model;
- `lists`, `hashing` and `strings`: the built-in containers;
- `externals`: guarded reads of the caller's state and deferred stores; `escapes`: the checks on aliasing;
- `overloads`, `mathematics`, `introspection`, `numpy_calls`, `draws`, `joining` and `prelude`: the models of
  library functions;
- `callbacks`: calls from compiled code into Python; `rerun`: the Python call after a deoptimization;
- `polling`: loops that wait for a signal handler or another thread;
- `transforms`, `derivatives` and `trees`: `grad`, `vmap` and the other transforms inside a function.
"""
