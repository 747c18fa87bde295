"""Small programs of the kinds that other NumPy-like libraries get wrong. Each docstring names the fault."""

import numpy as np

nan, inf = float("nan"), float("inf")


def case_control_matmul(xp):
    """Control: matmul and einsum."""
    a = xp.arange(6.0).reshape(2, 3)
    return a @ a.T, xp.einsum("ij,ik->jk", a, a)


def case_lcm_narrow(xp):
    """Wrong value: an intermediate product overflows though the answer fits."""
    return xp.lcm(xp.asarray([300, 250], dtype=np.int16), xp.asarray([200, 500], dtype=np.int16))


def case_remainder_infinite_divisor(xp):
    """Wrong value: remainder with an infinite divisor."""
    return xp.remainder(xp.asarray([2.5, -2.5]), xp.asarray([inf, inf]))


def case_sort_nan_last(xp):
    """Wrong order: NaN must sort last."""
    return xp.sort(xp.asarray([4.0, nan, -1.0, 7.0, nan, 0.5]))


def case_argmax_nan(xp):
    """Wrong value: argmax and argmin must point at the first NaN."""
    a = xp.asarray([2.0, nan, 8.0, -3.0])
    return xp.argmax(a), xp.argmin(a)


def case_max_nan(xp):
    """Wrong value: max and maximum must propagate NaN."""
    a = xp.asarray([2.0, nan, 8.0])
    return xp.max(a), xp.maximum(a, 3.0), xp.minimum(3.0, a)


def case_hypot_extreme(xp):
    """Wrong value: hypot overflows or underflows when it squares."""
    return xp.hypot(xp.asarray([3e200, 3e-200]), xp.asarray([4e200, 4e-200]))


def case_logaddexp_infinite(xp):
    """Wrong value: logaddexp of two equal infinities."""
    return xp.logaddexp(xp.asarray([-inf, inf, 0.0]), xp.asarray([-inf, inf, -inf]))


def case_heaviside_nan(xp):
    """Wrong value: heaviside must propagate NaN."""
    return xp.heaviside(xp.asarray([nan, 0.0, 3.0]), 0.25)


def case_isclose_infinite(xp):
    """Wrong value: closeness of infinities."""
    return xp.isclose(xp.asarray([inf, 1.0, inf]), xp.asarray([inf, inf, -inf]))


def case_round_large_int(xp):
    """Wrong value: rounding an int64 goes through float and loses digits."""
    return xp.around(xp.asarray([2**60 + 3]))


def case_subnormal_kept(xp):
    """Wrong value: subnormals are flushed to zero."""
    return xp.asarray([1e-300]) * 1e-10


def case_vdot_conjugates(xp):
    """Wrong value: vdot must conjugate its first argument."""
    return xp.vdot(xp.asarray([1 + 2j, 3j]), xp.asarray([2 - 1j, 1 + 1j]))


def case_var_complex(xp):
    """Wrong dtype: the variance of complex data is real."""
    return xp.var(xp.asarray([1 + 1j, 2 - 3j, 0j]))


def case_arange_float_step(xp):
    """Wrong value: arange with integer bounds and a fractional step."""
    return xp.arange(0, 2, 0.25)


def case_linspace_int(xp):
    """Wrong value: integer linspace rounds toward minus infinity."""
    return xp.linspace(-3, 3, 5, dtype=np.int64)


def case_clip_nan_and_crossed(xp):
    """Wrong value: clip with NaN input, and with min above max."""
    a = xp.asarray([nan, 0.0, 9.0])
    return xp.clip(a, 1.0, 4.0), xp.clip(a, 4.0, 1.0)


def case_diff_bool(xp):
    """Wrong value: diff of booleans is inequality."""
    return xp.diff(xp.asarray([True, False, False, True]))


def case_rank_nine(xp):
    """Rank limit: alternating broadcast at rank 9."""
    return xp.ones((2, 1) * 4 + (2,)) + xp.ones((1, 2) * 4 + (1,))


def case_python_scalar_is_weak(xp):
    """Promotion: Python scalars must not widen an array through operators."""
    return xp.ones(2, dtype=np.float32) * 2.5, xp.ones(2, dtype=np.int8) + 3


def case_python_float_full_precision(xp):
    """Precision: a Python float must not pass through float32."""
    return xp.zeros(1) + 0.1, xp.asarray([0.1]), xp.full((1,), 0.1), xp.arange(3) * 0.1


def case_int32_plus_float32(xp):
    """Promotion: mixed integer and float arrays."""
    return xp.asarray([2**24 + 1], dtype=np.int32) + xp.zeros(1, dtype=np.float32)


def case_unsigned_sum(xp):
    """Promotion: sums of narrow integers widen and keep their signedness."""
    a = xp.asarray([200, 200], dtype=np.uint8)
    return xp.sum(a), xp.prod(a)


def case_cumsum_narrow(xp):
    """Overflow: cumsum of a narrow integer must widen."""
    return xp.cumsum(xp.asarray([100, 100, 100], dtype=np.int8))


def case_compare_signed_unsigned(xp):
    """Wrong value: int64 against uint64 compares exactly."""
    return xp.asarray([2**62 + 1], dtype=np.uint64) > xp.asarray([2**62], dtype=np.int64)


def case_compare_out_of_range_scalar(xp):
    """Wrong value: comparing with a Python int the dtype cannot hold."""
    a = xp.asarray([44, 255], dtype=np.uint8)
    return a == 300, a > -1


def case_concatenate_mixed(xp):
    """Promotion: joining arrays of different dtypes."""
    return xp.concatenate([xp.asarray([1, 2]), xp.asarray([0.5])])


def case_meshgrid_keeps_dtypes(xp):
    """Promotion: each meshgrid output keeps its own dtype."""
    return tuple(xp.meshgrid(xp.arange(2), xp.asarray([0.25, 0.75, 1.5])))


def case_assign_block_in_loop(xp):
    """No item assignment: fill a preallocated table from earlier rows."""
    t = xp.ones((4, 3))
    for r in range(1, 4):
        t[r, 1:] = t[r - 1, 1:] + t[r - 1, :-1]
    return t


def case_assign_mask(xp):
    """No item assignment: through a boolean mask."""
    a = xp.asarray([3.0, -2.0, 5.0, -8.0])
    a[a < 0] = 0.0
    return a


def case_write_through_view(xp):
    """Views: a write to a slice must reach its base."""
    a = xp.zeros((2, 3))
    column = a[:, 1]
    column += 7.0
    return a


def case_augmented_seen_by_caller(xp):
    """Silent difference: *= inside a helper must change the caller's array."""

    def halve(v):
        v *= 0.5

    a = xp.ones(2)
    halve(a)
    return a


def case_out_argument(xp):
    """Missing argument: out= on a ufunc."""
    buf = xp.zeros(2)
    xp.multiply(xp.asarray([2.0, 3.0]), 4.0, out=buf)
    return buf


def case_mask_select(xp):
    """Data-dependent shape: select with a mask (fails under jit in JAX)."""
    a = xp.asarray([3.0, -2.0, 5.0, -8.0])
    return a[a > 0]


def case_negative_fancy_index(xp):
    """Indexing: negative entries in an index array."""
    return xp.arange(5.0)[xp.asarray([-1, 0, -4])]


def case_take_negative(xp):
    """Indexing: take with a negative index."""
    return xp.take(xp.asarray([10, 20, 30]), xp.asarray([-1, -2]))


def case_scalar_and_array_index(xp):
    """Indexing: an integer counts as an advanced index beside an array."""
    return xp.arange(24).reshape(2, 3, 4)[1, :, xp.asarray([3, 1])]


def case_list_index(xp):
    """Indexing: a plain list is an index array, not a tuple."""
    return xp.arange(9).reshape(3, 3)[[2, 0]]


def case_raises_index_past_end(xp):
    """Silent clamp: an integer index past the end."""
    return xp.arange(4.0)[6]


def case_raises_fancy_past_end(xp):
    """Silent clamp: an index array past the end."""
    return xp.arange(4.0)[xp.asarray([1, 9])]


def case_raises_mask_wrong_length(xp):
    """Missing check: a mask of the wrong length."""
    return xp.arange(5)[xp.asarray([True, False, True])]


def case_raises_scalar_overflow(xp):
    """Silent wrap: a Python int that does not fit the array's dtype."""
    return xp.ones(2, dtype=np.uint8) + 300


def case_raises_negative_int_power(xp):
    """Missing check: an integer to a negative integer power."""
    return xp.power(xp.asarray([2, 3]), xp.asarray([-1, -2]))


def case_raises_augmented_float_into_int(xp):
    """Missing check: += of a float into an integer array."""
    a = xp.arange(3)
    a += 0.5
    return a


def case_array_methods(xp):
    """Missing methods: sum, std, argmax, copy, dot on the array."""
    a = xp.asarray([1.0, 5.0, 3.0])
    return a.sum(), a.std(), a.argmax(), a.copy(), a.dot(a)


def case_dtype_is_numpy_dtype(xp):
    """Interop: an array's dtype must be usable by NumPy."""
    return np.zeros(2, dtype=xp.ones(2, dtype=np.float32).dtype)


def case_fft(xp):
    """Missing module: fft."""
    return xp.fft.rfft(xp.asarray([1.0, 3.0, -2.0, 0.5]))


def case_unique_counts(xp):
    """Missing function: unique."""
    return tuple(xp.unique(xp.asarray([5, 1, 5, 2]), return_counts=True))


def case_interp_searchsorted(xp):
    """Missing functions: interp and searchsorted."""
    k = xp.asarray([0.0, 1.0, 3.0])
    return xp.interp(xp.asarray([0.5, 2.0]), k, k * k), xp.searchsorted(k, xp.asarray([2.0]))


def case_pad_defaults(xp):
    """Missing arguments: pad with a scalar width, and edge mode."""
    a = xp.asarray([1.0, 2.0])
    return xp.pad(a, 1), xp.pad(a, (2, 1), mode="edge")


def case_reshape_fortran(xp):
    """Missing argument: column-major reshape."""
    return xp.reshape(xp.arange(6), (2, 3), order="F")
