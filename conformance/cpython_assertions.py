"""Assertions that record their operands, in Python that both front ends can compile.

`unittest`'s own are opaque calls, so every test would fall back. One that raised would hide a wrong value
too, since a trace that raises is repeated in Python.
"""

from typing import Any

_RECORDING_ASSERTIONS = """
    Equal NotEqual True False Is IsNot IsNone IsNotNone In NotIn IsInstance NotIsInstance IsSubclass
    NotIsSubclass Less LessEqual Greater GreaterEqual AlmostEqual NotAlmostEqual ListEqual TupleEqual SetEqual
    DictEqual SequenceEqual CountEqual Regex StartsWith EndsWith FloatsAreIdentical ComplexesAreIdentical
""".split()  # noqa: SIM905


class RaisesContext:
    def __init__(self, observed: list[Any], expected: Any) -> None:
        self.observed, self.expected, self.exception = observed, expected, None

    def __enter__(self) -> "RaisesContext":
        return self

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> bool:
        self.observed.append((cls, str(error)))
        self.exception = error
        return cls is not None and issubclass(cls, self.expected)


class SubTestContext:
    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> None:
        pass


class RecordingAssertions:
    """Comes before a test class in the MRO."""

    observed: list[Any]

    def record_operands(self, *operands: Any, **options: Any) -> None:
        self.observed.append(operands)

    def assertRaises(self, expected: Any, function: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        if function is None:
            return RaisesContext(self.observed, expected)
        try:
            self.observed.append(function(*args, **kwargs))
        except expected as error:
            self.observed.append((type(error), str(error)))
        return None

    def assertRaisesRegex(self, expected: Any, pattern: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.assertRaises(expected, *args, **kwargs)

    def subTest(self, *args: Any, **kwargs: Any) -> SubTestContext:
        return SubTestContext()


for _name in _RECORDING_ASSERTIONS:
    setattr(RecordingAssertions, f"assert{_name}", RecordingAssertions.record_operands)
