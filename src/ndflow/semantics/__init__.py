"""Python's own semantics, written once for both front ends.

- `math_functions`: the value and the errors of each function of `math` on real numbers;
- `operators`: each operator's special methods and ufunc, their order, and the errors on floats;
- `complex_arithmetic`: operators between a real and a complex number;
- `summation`: `sum`, `math.sumprod` and `math.prod`, as Python source that either front end compiles;
- `purity` and `pure_callables`: which library callables are pure, and which are effects;
- `language`: lazy imports, placeholders, deferred annotations and other features of recent versions.
"""
