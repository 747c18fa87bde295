"""For `check_jit` and `NDFLOW_CHECK_JIT`: make a call compiled and in Python, and compare the two.

Reading order: `snapshots`, `runs`, `comparison`, `automatic` for the environment variable, and `copying`.
"""
