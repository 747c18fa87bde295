"""Checks compiled code against test suites that other projects wrote. Run `python -m conformance --help`."""
