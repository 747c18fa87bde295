"""The tracing front end: runs a converted copy of a function once, and records what it reads and does.

Reading order:

- `trace`: how one call is traced, and `tracer`: the interpreter that appends its array operations;
- `proxy_builder`: the proxy of each guarded value, by the classes of `kinds`;
- `float_proxies` and `int_proxies`: Python numbers that vary between calls;
- `overlays` and `state`: guarded reads and deferred writes of the user's containers;
- `attribute_hooks`, `operator_hooks`, `container_hooks` and `call_hooks`: what traced code does;
- `cache_entries` and `signatures`: guards for `functools.lru_cache` and for `inspect`;
- `copies`: containers for code that is not converted;
- `side_effects` and `output_specs`: how a replay repeats the stores and builds the result;
- `rollback` and `opaque_scan`: aborting a call that cannot be compiled, as early as possible.
"""
