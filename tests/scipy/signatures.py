"""Compares the signature of a rule with that of the library's function."""

import inspect
from inspect import Parameter

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def list_positional_names(parameters):
    return [
        name for name, parameter in parameters.items() if parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD
    ]


def find_mismatches(body, original):
    """The parameters of `body` that would read an argument differently from `original`.

    A parameter that `body` lacks is no mismatch: the call does not bind, so the library receives it.
    A default of `...` means that `body` computes the default.
    """
    ours, theirs = (inspect.signature(function).parameters for function in (body, original))
    our_positions, their_positions = list_positional_names(ours), list_positional_names(theirs)
    takes_any_keyword = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in theirs.values())
    mismatches = []
    for index, (name, parameter) in enumerate(ours.items()):
        if parameter.kind in VARIADIC or parameter.kind is Parameter.POSITIONAL_ONLY:
            continue
        if name not in theirs:
            if name in our_positions or not takes_any_keyword:
                mismatches.append(f"{name} is not a parameter of the library's function")
            continue
        if name in our_positions and their_positions[index : index + 1] != [name]:
            mismatches.append(f"{name} is at another position")
        # Unlike `==`, this takes NaN as equal to NaN.
        if parameter.default is not ... and repr(parameter.default) != repr(theirs[name].default):
            mismatches.append(f"{name} has another default")
    return mismatches
