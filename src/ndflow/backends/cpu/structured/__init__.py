"""Compiles a structured program to one function of machine code.

`plan` lists the steps. `outlining` and `unrolling` turn heavy array ops into graph programs. `control` emits
the statements into a `function`, and finds each op's lowering in `registry`: `scalars`, `memory_ops`,
`lists`, `gradients`, `array_ops` and `axis_ops` register them. The last two build their loops from
`lazy_arrays`, `iteration_space`, `reductions` and `library`.
"""
