# Generated for NumPy 2.6 by `python -m tests.numpy.listings`.
# ruff: noqa
# fmt: off
from ndflow.numpy.linalg._factorisations import (cholesky as cholesky, eig as eig, eigh as eigh,
    eigvals as eigvals, eigvalsh as eigvalsh, qr as qr, svd as svd, svdvals as svdvals)
from ndflow.numpy.linalg._norms import (cond as cond, matrix_norm as matrix_norm, matrix_rank as matrix_rank,
    norm as norm, vector_norm as vector_norm)
from ndflow.numpy.linalg._products import (cross as cross, diagonal as diagonal, matmul as matmul,
    matrix_transpose as matrix_transpose, multi_dot as multi_dot, outer as outer, tensordot as tensordot,
    trace as trace, vecdot as vecdot)
from ndflow.numpy.linalg._systems import (det as det, inv as inv, lstsq as lstsq,
    matrix_power as matrix_power, pinv as pinv, slogdet as slogdet, solve as solve, tensorinv as tensorinv,
    tensorsolve as tensorsolve)
from numpy.linalg import (LinAlgError as LinAlgError)
