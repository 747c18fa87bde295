"""Every case of `cases/`, in every mode. Choose some by name: `pytest tests/scipy -k softmax`."""

import pytest

import ndflow as nf
from ndflow._jit.policy import FrontEnd, force_front_end
from tests.scipy import table

CASES = table.all_cases()
SAMPLE = table.sampled(CASES)


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@over(CASES)
def test_values_are_scipys(case):
    table.check_values(case)


@over([case for case in CASES if case.edges])
def test_edges_of_the_domain_give_scipys_values_and_errors(case):
    table.check_edges(case)


@over([case for case in CASES if case.order])
def test_derivatives_match_finite_differences(case):
    table.check_derivatives(case, case.order if case in SAMPLE else 1)


@over(SAMPLE)
@pytest.mark.parametrize("front_end", FrontEnd)
def test_compiled_once_for_new_data(case, front_end):
    try:
        with force_front_end(front_end):
            table.check_compiled(case)
    except nf.CompileError as error:
        if front_end is FrontEnd.TRACER:
            raise
        pytest.skip(str(error))


@over(CASES)
def test_batched(case):
    table.check_batched(case)


def test_every_case_names_a_function_that_has_a_rule():
    assert {case.name for case in CASES} <= nf.coverage("scipy").keys()
