"""The CPU back end: `plan` compiles a program of primitives, and `structured` a structured program."""

from ndflow.backends.cpu.loops import run_loop
from ndflow.primitives.control import loop

loop.register_runner(run_loop)
