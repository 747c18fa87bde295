"""Functions that print arrays, or that concern only dtypes and settings."""

import contextlib
import io

from tests.numpy.table import FLOAT, INTEGER, Case, Operand

UNRECORDED = {"skip": ("compiled", "batched")}


def settings(xp):
    with xp.printoptions(precision=3), xp.errstate():
        xp.set_printoptions(suppress=True)
        xp.seterr(divide="raise")
        xp.seterrcall(print)
        xp.setbufsize(4096)
        return xp.get_printoptions()["suppress"], xp.geterr(), xp.geterrcall().__name__, xp.getbufsize()


def reports(xp):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        xp.show_config()
        xp.show_runtime()
        xp.info("linspace", output=printed)
    return printed.getvalue(), xp.get_include()


CASES = [
    Case(
        "array2string",
        lambda xp, a: (xp.array2string(a, precision=2), xp.array_repr(a), xp.array_str(a), repr(a), f"{a}"),
        Operand(),
        covers=["array_repr", "array_str"],
        **UNRECORDED,
    ),
    Case(
        "format_float_positional",
        lambda xp, a: (xp.format_float_positional(a[0]), xp.format_float_scientific(a[0]), f"{a[0]:.2f}"),
        Operand("N", FLOAT),
        covers=["format_float_scientific"],
        **UNRECORDED,
    ),
    Case(
        "binary_repr",
        lambda xp, a: (xp.binary_repr(a[0]), xp.base_repr(a[0], 3), xp.min_scalar_type(a[0]).name),
        Operand("N", INTEGER),
        covers=["base_repr", "min_scalar_type"],
        batches=False,
    ),
    Case(
        "issubdtype",
        lambda xp, a: [
            *(xp.issubdtype(a.dtype, xp.floating), xp.isdtype(a.dtype, ("integral", xp.float32))),
            *(xp.promote_types(a.dtype, xp.int8).name, xp.mintypecode([a]), xp.typename(a.dtype.char)),
            xp.datetime_data("m8[s]"),
        ],
        Operand(),
        covers=["isdtype", "promote_types", "mintypecode", "typename", "datetime_data"],
        **UNRECORDED,
    ),
    Case(
        "frompyfunc", lambda xp, a: xp.frompyfunc(abs, 1, 1)(a).tolist(), Operand("N", INTEGER), **UNRECORDED
    ),
    Case(
        "seterr",
        settings,
        covers=[
            *("printoptions", "set_printoptions", "get_printoptions", "geterr"),
            *("seterrcall", "geterrcall", "setbufsize", "getbufsize"),
        ],
        **UNRECORDED,
    ),
    Case("show_config", reports, covers=["show_runtime", "info", "get_include"], **UNRECORDED),
]
