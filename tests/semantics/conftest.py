import pytest

import ndflow as nf


@pytest.fixture(params=["AST", "tracer"])
def compile_function(request):
    """Compiles a function whose first argument is an array, by each front end in turn."""
    if request.param == "tracer":
        request.getfixturevalue("without_source")
        return nf.jit

    def compile_in_loop(function):
        def call_in_loop(x, *args):
            result = None
            while result is None or x[0] == 123.0:
                result = function(x, *args)
            return result

        return nf.jit(call_in_loop, strict=True)

    return compile_in_loop
