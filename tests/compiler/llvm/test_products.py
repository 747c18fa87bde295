import numpy as np
import pytest

from ndflow.compiler.llvm import jit
from ndflow.compiler.llvm.kernel import Product
from tests.compiler.llvm.launching import OFFSET, before_a_forbidden_page, call


def check_product(product, target):
    rng = np.random.default_rng(0)
    width = product.vectors * jit.vector_bytes(target) // np.dtype(product.dtype).itemsize
    rows = product.rows
    for m, n, k in [
        (1, 1, 1),
        (rows, width, 3),
        (2 * rows + 1, 2 * width + 1, 7),
        (3 * rows - 1, width - 1, 2),
    ]:
        a = before_a_forbidden_page(rng.integers(-9, 9, (3, k, m)).astype(product.dtype)).transpose(0, 2, 1)
        b = before_a_forbidden_page(rng.integers(-9, 9, (3, k, n)).astype(product.dtype))
        padded = np.full((3, m + 2, n + 2), np.nan, product.dtype)
        expected, c = padded.copy(), padded[:, 1:-1, 1:-1]
        expected[:, 1:-1, 1:-1] = a @ b
        words = [m, n, k, 0, OFFSET, *a.strides, 1, OFFSET, *b.strides[:2], 2, OFFSET, *c.strides[:2]]
        blocks = 3 * -(-m // rows)
        for begin, end in [(0, blocks // 2), (blocks // 2, blocks), (blocks, blocks)]:
            assert call(product, [a, b, c], words, begin, end, target=target) == 0
        np.testing.assert_array_equal(padded, expected)


@pytest.mark.parametrize("rows", range(1, 13))
def test_tiles_of_every_height_and_width(rows):
    check_product(Product("float32" if rows % 3 else "float64", rows, 4 - (rows - 1) % 4), None)


@pytest.mark.parametrize("product", [Product("float32", 4, 2), Product("float64", 3, 3)])
def test_products_on_other_processors(product, target):
    check_product(product, target)


def test_a_product_of_integers_is_refused():
    with pytest.raises(ValueError, match="no generated code"):
        jit.load([Product("int32", 4, 1)])
