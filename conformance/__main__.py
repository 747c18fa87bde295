"""Runs one harness, and exits with 1 if it finds a difference between compiled code and Python."""

import argparse
import importlib
import sys

HARNESSES = {"cpython": "cpython", "numpy": "numpy_calls", "libraries": "libraries"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("harness", choices=HARNESSES)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the harness's own; try --help")
    options = parser.parse_args()
    return importlib.import_module(f"conformance.{HARNESSES[options.harness]}").main(options.arguments)


if __name__ == "__main__":
    sys.exit(main())
