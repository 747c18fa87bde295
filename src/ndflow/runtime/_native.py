"""Python finds this file only when the extension of the same name has not been built."""

raise ImportError("ndflow's C extension is not built: run `pip install .` or `make tour` in its checkout")
