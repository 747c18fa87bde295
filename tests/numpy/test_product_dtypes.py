"""Products under the promotion modes, and in bfloat16."""

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from tests.modes import MODES

PRODUCTS = {
    "matmul": lambda a, b: a @ b,
    "vectors": lambda a, b: a[0] @ b[0],
    "dot": lambda a, b: tnp.dot(a, b),
    "kron": lambda a, b: tnp.kron(a, b),
    "einsum": lambda a, b: tnp.einsum(a, [0, 1], b, [1, 2]),
    "convolve": lambda a, b: tnp.convolve(a[0], b[0]),
}
MATRIX = np.array([[2, 1], [1, 3]])


@pytest.mark.parametrize("product", [*PRODUCTS.values(), tnp.linalg.solve], ids=[*PRODUCTS, "solve"])
def test_products_obey_the_promotion_mode(product):
    a, b = tnp.array(MATRIX), tnp.array(MATRIX, "float32")
    assert product(a, b).dtype == np.float64
    with nf.promotion("all"):
        assert product(a, b).dtype == np.float32
    with nf.promotion("off"):
        assert product(b, b).dtype == np.float32
        with pytest.raises(TypeError, match="promotion mode"):
            product(a, b)


@pytest.mark.parametrize("mode", ["composed", "compiled", "batched"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_bfloat16_products_are_the_eager_ones(name, mode):
    a = tnp.array(MATRIX, tnp.bfloat16).numpy()
    actual, expected = MODES[mode](PRODUCTS[name], a, a), MODES["eager"](PRODUCTS[name], a, a)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype(float), expected.astype(float))
