"""`jit` and `function`: compile a call, and use the executable again for as long as its guards hold.

Reading order:
- `function`, then `dispatcher`: what a call does;
- `policy`: which front end compiles it, and when compiling stops;
- `executable` and `cache`: the interface of compiled code, and where it is kept;
- `host`, `structured` and `traced`: the executables for the CPU; `devices`: those for JAX and TensorFlow;
- `calls`: a traced executable under a tape or `vmap`;
- `graph_breaks`: a function that compiles only in parts;
- `signatures` and `disabling`: `input_signature` and `disable_jit`;
- `check_jit` and `checking`: the comparison of a compiled call with Python's;
- `explanation` and `profiling`: the two reports; `unpickling`: a compiled function in a worker.
"""
