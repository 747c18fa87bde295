# Generated for NumPy 2.6 by `python -m tests.numpy.listings`.
# ruff: noqa
# fmt: off
from ml_dtypes import (bfloat16 as bfloat16)
from ndflow.core.array import (Array as _Array)
from ndflow.numpy import (fft as fft, lib as lib, linalg as linalg, random as random)
from ndflow.numpy.applying import (apply_along_axis as apply_along_axis, apply_over_axes as apply_over_axes,
    fromiter as fromiter, vectorize as vectorize)
from ndflow.numpy.bits import (packbits as packbits, unpackbits as unpackbits)
from ndflow.numpy.calculus import (diff as diff, ediff1d as ediff1d, gradient as gradient,
    trapezoid as trapezoid, unwrap as unwrap)
from ndflow.numpy.clipping import (clip as clip)
from ndflow.numpy.comparisons import (allclose as allclose, array_equal as array_equal,
    array_equiv as array_equiv, isclose as isclose)
from ndflow.numpy.contraction import (einsum as einsum)
from ndflow.numpy.convolution import (convolve as convolve, correlate as correlate)
from ndflow.numpy.covariance import (corrcoef as corrcoef, cov as cov)
from ndflow.numpy.creation import (array as array, asanyarray as asanyarray, asarray as asarray,
    asarray_chkfinite as asarray_chkfinite, ascontiguousarray as ascontiguousarray,
    asfortranarray as asfortranarray, astype as astype, copy as copy, empty as empty,
    empty_like as empty_like, eye as eye, full as full, full_like as full_like, identity as identity,
    ones as ones, ones_like as ones_like, require as require, zeros as zeros, zeros_like as zeros_like)
from ndflow.numpy.flat import (flatiter as flatiter)
from ndflow.numpy.flat_indices import (ravel_multi_index as ravel_multi_index, unravel_index as unravel_index)
from ndflow.numpy.grids import (c_ as c_, fromfunction as fromfunction, indices as indices, ix_ as ix_,
    meshgrid as meshgrid, mgrid as mgrid, ogrid as ogrid, r_ as r_)
from ndflow.numpy.histograms import (bincount as bincount, histogram as histogram, histogram2d as histogram2d,
    histogram_bin_edges as histogram_bin_edges, histogramdd as histogramdd)
from ndflow.numpy.inspection import (isdtype as isdtype, may_share_memory as may_share_memory,
    shares_memory as shares_memory)
from ndflow.numpy.interpolation import (interp as interp)
from ndflow.numpy.iterators import (broadcast as broadcast, ndenumerate as ndenumerate)
from ndflow.numpy.joining import (append as append, block as block, column_stack as column_stack,
    concatenate as _concat, concatenate as concatenate, dstack as dstack, hstack as hstack, stack as stack,
    vstack as vstack)
from ndflow.numpy.moments import (average as average, mean as mean, std as std, var as var)
from ndflow.numpy.padding import (pad as pad)
from ndflow.numpy.polynomials import (poly as poly, polyadd as polyadd, polyder as polyder,
    polydiv as polydiv, polyfit as polyfit, polyint as polyint, polymul as polymul, polysub as polysub,
    polyval as polyval, roots as roots)
from ndflow.numpy.products import (cross as cross, dot as dot, inner as inner, kron as kron, outer as outer,
    tensordot as tensordot, trace as trace, vdot as vdot)
from ndflow.numpy.protocols import (NamespaceInfo as ___array_namespace_info__, from_dlpack as from_dlpack)
from ndflow.numpy.putting import (copyto as copyto, fill_diagonal as fill_diagonal, place as place,
    put as put, put_along_axis as put_along_axis, putmask as putmask)
from ndflow.numpy.quantiles import (median as median, nanmedian as nanmedian, nanpercentile as nanpercentile,
    nanquantile as nanquantile, percentile as percentile, quantile as quantile)
from ndflow.numpy.ranges import (arange as arange, geomspace as geomspace, linspace as linspace,
    logspace as logspace)
from ndflow.numpy.rearranging import (atleast_1d as atleast_1d, atleast_2d as atleast_2d,
    atleast_3d as atleast_3d, broadcast_arrays as broadcast_arrays, broadcast_to as broadcast_to,
    diagonal as diagonal, expand_dims as expand_dims, flip as flip, fliplr as fliplr, flipud as flipud,
    imag as imag, matrix_transpose as matrix_transpose, moveaxis as moveaxis, transpose as _permute_dims,
    ravel as ravel, real as real, reshape as reshape, rollaxis as rollaxis, rot90 as rot90,
    squeeze as squeeze, swapaxes as swapaxes, transpose as transpose)
from ndflow.numpy.reductions import (all as all, max as _amax, min as _amin, any as any, argmax as argmax,
    argmin as argmin, count_nonzero as count_nonzero, cumprod as cumprod, cumsum as cumsum,
    cumulative_prod as cumulative_prod, cumulative_sum as cumulative_sum, max as max, min as min,
    minmax as minmax, prod as prod, ptp as ptp, sum as sum)
from ndflow.numpy.repeating import (delete as delete, insert as insert, repeat as repeat, resize as resize,
    roll as roll, tile as tile, trim_zeros as trim_zeros)
from ndflow.numpy.rounding import (round as _around, fix as fix, round as round)
from ndflow.numpy.selecting import (argwhere as argwhere, choose as choose, compress as compress,
    extract as extract, flatnonzero as flatnonzero, nonzero as nonzero, piecewise as piecewise,
    select as select, take as take, take_along_axis as take_along_axis, where as where)
from ndflow.numpy.sets import (intersect1d as intersect1d, isin as isin, setdiff1d as setdiff1d,
    setxor1d as setxor1d, union1d as union1d, unique as unique, unique_all as unique_all,
    unique_counts as unique_counts, unique_inverse as unique_inverse, unique_values as unique_values)
from ndflow.numpy.signals import (angle as angle, bartlett as bartlett, blackman as blackman,
    hamming as hamming, hanning as hanning, i0 as i0, kaiser as kaiser, sinc as sinc)
from ndflow.numpy.skipping_nans import (nanargmax as nanargmax, nanargmin as nanargmin,
    nancumprod as nancumprod, nancumsum as nancumsum, nanmax as nanmax, nanmean as nanmean, nanmin as nanmin,
    nanprod as nanprod, nanstd as nanstd, nansum as nansum, nanvar as nanvar)
from ndflow.numpy.sorting import (argpartition as argpartition, argsort as argsort, digitize as digitize,
    lexsort as lexsort, partition as partition, searchsorted as searchsorted, sort as sort,
    sort_complex as sort_complex, top_k as top_k)
from ndflow.numpy.special_values import (iscomplex as iscomplex, isneginf as isneginf, isposinf as isposinf,
    isreal as isreal, nan_to_num as nan_to_num, real_if_close as real_if_close)
from ndflow.numpy.splitting import (array_split as array_split, dsplit as dsplit, hsplit as hsplit,
    split as split, unstack as unstack, vsplit as vsplit)
from ndflow.numpy.tensors import (experimental_enable_numpy_behavior as experimental_enable_numpy_behavior)
from ndflow.numpy.triangles import (diag as diag, diag_indices as diag_indices,
    diag_indices_from as diag_indices_from, diagflat as diagflat, mask_indices as mask_indices, tri as tri,
    tril as tril, tril_indices as tril_indices, tril_indices_from as tril_indices_from, triu as triu,
    triu_indices as triu_indices, triu_indices_from as triu_indices_from, vander as vander)
from ndflow.numpy.ufuncs import (Ufunc as _Ufunc)
from numpy import (False_ as False_, ScalarType as ScalarType, True_ as True_, __version__ as __version__,
    array2string as array2string, array_repr as array_repr, array_str as array_str, asmatrix as asmatrix,
    base_repr as base_repr, binary_repr as binary_repr, bmat as bmat, bool as bool, bool_ as bool_,
    broadcast_shapes as broadcast_shapes, busday_count as busday_count, busday_offset as busday_offset,
    busdaycalendar as busdaycalendar, byte as byte, bytes_ as bytes_, can_cast as can_cast,
    cdouble as cdouble, char as char, character as character, clongdouble as clongdouble,
    common_type as common_type, complex128 as complex128, complex256 as complex256, complex64 as complex64,
    complexfloating as complexfloating, core as core, csingle as csingle, ctypeslib as ctypeslib,
    datetime64 as datetime64, datetime_as_string as datetime_as_string, datetime_data as datetime_data,
    double as double, dtype as dtype, dtypes as dtypes, e as e, einsum_path as einsum_path, emath as emath,
    errstate as errstate, euler_gamma as euler_gamma, exceptions as exceptions, f2py as f2py, finfo as finfo,
    flexible as flexible, float128 as float128, float16 as float16, float32 as float32, float64 as float64,
    floating as floating, format_float_positional as format_float_positional,
    format_float_scientific as format_float_scientific, frombuffer as frombuffer, fromfile as fromfile,
    frompyfunc as frompyfunc, fromregex as fromregex, fromstring as fromstring, generic as generic,
    genfromtxt as genfromtxt, get_include as get_include, get_printoptions as get_printoptions,
    getbufsize as getbufsize, geterr as geterr, geterrcall as geterrcall, half as half, iinfo as iinfo,
    index_exp as index_exp, inexact as inexact, inf as inf, info as info, int16 as int16, int32 as int32,
    int64 as int64, int8 as int8, int_ as int_, intc as intc, integer as integer, intp as intp,
    is_busday as is_busday, iscomplexobj as iscomplexobj, isfortran as isfortran, isrealobj as isrealobj,
    isscalar as isscalar, issubdtype as issubdtype, iterable as iterable, little_endian as little_endian,
    load as load, loadtxt as loadtxt, long as long, longdouble as longdouble, longlong as longlong, ma as ma,
    matrix as matrix, memmap as memmap, min_scalar_type as min_scalar_type, mintypecode as mintypecode,
    nan as nan, ndim as ndim, ndindex as ndindex, nditer as nditer, nested_iters as nested_iters,
    newaxis as newaxis, number as number, object_ as object_, pi as pi, poly1d as poly1d,
    polynomial as polynomial, printoptions as printoptions, promote_types as promote_types, rec as rec,
    recarray as recarray, record as record, result_type as result_type, s_ as s_, save as save,
    savetxt as savetxt, savez as savez, savez_compressed as savez_compressed, sctypeDict as sctypeDict,
    set_printoptions as set_printoptions, setbufsize as setbufsize, seterr as seterr,
    seterrcall as seterrcall, shape as shape, short as short, show_config as show_config,
    show_runtime as show_runtime, signedinteger as signedinteger, single as single, size as size,
    str_ as str_, strings as strings, test as test, testing as testing, timedelta64 as timedelta64,
    typecodes as typecodes, typename as typename, typing as typing, ubyte as ubyte, ufunc as ufunc,
    uint as uint, uint16 as uint16, uint32 as uint32, uint64 as uint64, uint8 as uint8, uintc as uintc,
    uintp as uintp, ulong as ulong, ulonglong as ulonglong, unsignedinteger as unsignedinteger,
    ushort as ushort, void as void)
__array_namespace_info__ = ___array_namespace_info__
abs: _Ufunc
absolute: _Ufunc
acos: _Ufunc
acosh: _Ufunc
add: _Ufunc
amax = _amax
amin = _amin
arccos: _Ufunc
arccosh: _Ufunc
arcsin: _Ufunc
arcsinh: _Ufunc
arctan: _Ufunc
arctan2: _Ufunc
arctanh: _Ufunc
around = _around
asin: _Ufunc
asinh: _Ufunc
atan: _Ufunc
atan2: _Ufunc
atanh: _Ufunc
bitwise_and: _Ufunc
bitwise_count: _Ufunc
bitwise_invert: _Ufunc
bitwise_left_shift: _Ufunc
bitwise_not: _Ufunc
bitwise_or: _Ufunc
bitwise_right_shift: _Ufunc
bitwise_xor: _Ufunc
cbrt: _Ufunc
ceil: _Ufunc
concat = _concat
conj: _Ufunc
conjugate: _Ufunc
copysign: _Ufunc
cos: _Ufunc
cosh: _Ufunc
deg2rad: _Ufunc
degrees: _Ufunc
divide: _Ufunc
divmod: _Ufunc
equal: _Ufunc
exp: _Ufunc
exp2: _Ufunc
expm1: _Ufunc
fabs: _Ufunc
float_power: _Ufunc
floor: _Ufunc
floor_divide: _Ufunc
fmax: _Ufunc
fmin: _Ufunc
fmod: _Ufunc
frexp: _Ufunc
gcd: _Ufunc
greater: _Ufunc
greater_equal: _Ufunc
heaviside: _Ufunc
hypot: _Ufunc
invert: _Ufunc
isfinite: _Ufunc
isinf: _Ufunc
isnan: _Ufunc
isnat: _Ufunc
lcm: _Ufunc
ldexp: _Ufunc
left_shift: _Ufunc
less: _Ufunc
less_equal: _Ufunc
log: _Ufunc
log10: _Ufunc
log1p: _Ufunc
log2: _Ufunc
logaddexp: _Ufunc
logaddexp2: _Ufunc
logical_and: _Ufunc
logical_not: _Ufunc
logical_or: _Ufunc
logical_xor: _Ufunc
matmul: _Ufunc
matvec: _Ufunc
maximum: _Ufunc
minimum: _Ufunc
mod: _Ufunc
modf: _Ufunc
multiply: _Ufunc
ndarray = _Array
negative: _Ufunc
nextafter: _Ufunc
not_equal: _Ufunc
permute_dims = _permute_dims
positive: _Ufunc
pow: _Ufunc
power: _Ufunc
rad2deg: _Ufunc
radians: _Ufunc
reciprocal: _Ufunc
remainder: _Ufunc
right_shift: _Ufunc
rint: _Ufunc
sign: _Ufunc
signbit: _Ufunc
sin: _Ufunc
sinh: _Ufunc
spacing: _Ufunc
sqrt: _Ufunc
square: _Ufunc
subtract: _Ufunc
tan: _Ufunc
tanh: _Ufunc
true_divide: _Ufunc
trunc: _Ufunc
vecdot: _Ufunc
vecmat: _Ufunc
