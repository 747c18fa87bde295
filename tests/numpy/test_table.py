"""Every case of the table gives NumPy's result in every mode."""

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow._jit.policy import FrontEnd
from tests.numpy import table

CASES = table.all_cases()


@pytest.mark.parametrize(
    ("case", "mode"), [(key, mode) for key, case in CASES.items() for mode in case.modes]
)
def test_result_is_numpys(case, mode):
    table.check(CASES[case], mode)


@pytest.mark.parametrize("case", [key for key, case in CASES.items() if "compiled" in case.modes])
def test_ast_front_end_gives_numpys_result_or_declines(case):
    try:
        table.check_compiled(CASES[case], FrontEnd.AST)
    except nf.CompileError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("case", [key for key, case in CASES.items() if case.gradient])
def test_gradient_matches_finite_differences(case):
    table.check_gradient(CASES[case])


def test_eager_views_can_be_replayed():
    for key, case in CASES.items():
        try:
            table.check_replay(case)
        except Exception as error:
            error.add_note(key)
            raise


@pytest.mark.parametrize("mode", ["composed", "compiled"])
def test_bfloat16_is_rearranged_and_computed_with(mode):
    def use(xp, a):
        a[0] = a[1] * 2
        views = a.T.reshape(-1), xp.diagonal(a), xp.flip(a), xp.concatenate([a, a]), xp.pad(a, 1), xp.tril(a)
        return (
            *views,
            xp.where(a > 1, a, -a),
            xp.exp(a) + a,
            xp.full_like(a, 0.1),
            a.astype("float32"),
            a.max(0),
        )

    assert table.compare(use, [np.arange(6.0).reshape(2, 3).astype(tnp.bfloat16)], mode)
