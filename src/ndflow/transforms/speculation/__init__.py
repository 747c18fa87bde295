"""Runs a body once in place of many rows or iterations, and aborts it before its first Python effect.

An effect is a change to an object that is older than the call, output, or an opaque call. After an abort
the caller runs the body on real data, once for each row or iteration. Reading order:

- `state`: one speculative call, and `reachability`: the objects that are older than it;
- `interception`: the checks that converted code makes, and `classification`: the calls that are effects.
"""
