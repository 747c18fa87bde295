"""Forward mode on a structured program: each statement gains its tangent, and nothing is stored.

The tangent of a scalar, a variable, a storage or a list is another of the same kind and layout. So the
tangent of a view is the same view of its parent's tangent, and a reference is paired with its tangent's.
The result is an ordinary program, which either mode can differentiate again. Reading order:

- `activity`: which values, variables and storages have a tangent;
- `tangents`: the rewrite, with the statements that only move values;
- `rules`: the ops that compute, whose tangents are derived from their primitives' `pullback`.
"""
