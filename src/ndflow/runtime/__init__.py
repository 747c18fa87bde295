"""The C extension. It holds no NumPy semantics: it repeats decisions that Python has made.

Reading order:

- `native.h` and `module.c`: the shared declarations, and the module;
- `array.c`, `forward.c`, `decisions.c` and `ufuncs.c`: eager fast paths;
- `launch.c` and `guards.c`: compiled calls;
- `frames.h`, `frames.c`, `boxing.c`, `tapes.c` and `parallel_for.c`: compiled loops, their gradients and
  threads;
- `threads.c`, `pacing.c` and `memory.c`: the thread pool, when it is used, and the buffer pool;
- `system.h`: Windows and POSIX.
"""
