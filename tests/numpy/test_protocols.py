"""An array among Python's and other libraries' conventions."""

import copy
import io
import math
import numbers
import pathlib
import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp
from tests.modes import MODES, composing
from tests.numpy.table import compare

#: Written by the first release. Every later one has to open it.
RELEASED_PICKLE = pathlib.Path(__file__).parent / "arrays_of_first_release.pickle"


def pickled_values(xp):
    return [
        xp.arange(6, dtype="int16").reshape(2, 3).T,
        xp.ones(2)[0],
        xp.asarray(1j),
        xp.zeros((0, 2), bool),
    ]


def test_a_released_pickle_still_opens():
    arrays, function, dtype = pickle.loads(RELEASED_PICKLE.read_bytes())
    for array, expected in zip(arrays, pickled_values(np), strict=True):
        assert type(array) is nf.Array and type(array.numpy()) is type(expected)
        assert_array_equal(array.numpy(), expected, strict=True)
    assert function is tnp.sum and dtype is tnp.float32


def test_a_pickle_names_only_what_is_public():
    stream = pickle.dumps((pickled_values(tnp), tnp.sum, tnp.add, tnp.float32, tnp.bfloat16), protocol=2)
    names = {argument for code, argument, _ in pickletools.genops(stream) if code.name == "GLOBAL"}
    assert {name.split()[0] for name in names if "ndflow" in name} == {"ndflow", "ndflow.numpy"}
    assert pickle.loads(stream)[2] is tnp.add


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_independent_and_keeps_the_gradient(duplicate):
    x = tnp.ones(2)
    duplicate(x)[0] = 5
    assert_array_equal(x, [1, 1])
    assert_array_equal(nf.grad(lambda x: (duplicate(x) * 3).sum())(x), [3, 3])


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, nf.Array.numpy, lambda x: np.asarray(x.data)])
def test_exported_memory_is_shared_and_a_tape_knows(export):
    x, scale = tnp.ones(2), tnp.full(2, 3.0)
    outside = export(scale)
    with nf.GradientTape() as tape:
        tape.watch(x)
        y = x * scale
    outside[:] = 7
    assert_array_equal(scale, [7, 7])
    assert_array_equal(tape.gradient(y, x), [3, 3])


def test_a_numpy_copy_does_not_expose_the_memory():
    x = tnp.ones(2)
    np.array(x), np.asarray(x, "float32"), pickle.dumps(x), repr(x), x.tolist()
    assert not x._exposed


def test_imported_memory_is_shared_unless_constant_copies_it():
    plain = np.zeros(2)
    arrays = [tnp.asarray(plain), tnp.from_dlpack(plain), nf.convert_to_tensor(plain), nf.constant(plain)]
    plain[0] = 1
    assert [x[0] for x in arrays] == [1, 1, 1, 0]


def test_constant_fills_or_reshapes():
    assert_array_equal(nf.constant(2, nf.float32, (1, 2)).numpy(), np.float32([[2, 2]]), strict=True)
    assert nf.constant([1, 2, 3, 4], shape=[2, 2]).shape == (2, 2)
    with pytest.raises(TypeError, match="3 values"):
        nf.constant([1, 2, 3], shape=[2, 2])
    with pytest.raises(TypeError, match="numbers"):
        nf.convert_to_tensor("text")


@pytest.mark.parametrize("mode", ["eager", "composed", "compiled"])
def test_builtins_give_what_they_give_for_numpy(mode):
    def use(xp, a):
        s, n = a[1], a.astype(int)[0]
        return [
            *(round(s), round(s, 1), math.floor(s), math.ceil(s), complex(s), s.is_integer(), s.item()),
            *(min(a), max(a), sum(a), abs(s), sorted(a), 2.5 in a, a.tolist(), a.item(-1), a.tobytes()),
            *(n.bit_count(), {2.5: "found"}[s], list(range(n)), list(reversed(a))),
            *[isinstance(x, cls) for x in (a, s, n) for cls in (numbers.Real, numbers.Integral, xp.floating)],
        ]

    assert compare(use, [np.array([3.0, 2.5, -1.0])], mode)


def test_a_scalar_is_immutable():
    total = first = tnp.ones(2).sum()
    total += 1
    assert (first, total) == (2, 3)
    with pytest.raises(TypeError):
        first[...] = 0


@pytest.mark.parametrize("name", ["bool", "int8", "uint64", "float16", "float32", "complex128", "bfloat16"])
def test_a_scalar_type_is_a_dtype_and_a_conversion(name):
    ours = getattr(tnp, name)
    theirs = np.dtype(ours).type
    assert getattr(nf, name) is ours and np.dtype(ours).name == name
    assert ours == theirs and theirs == ours and {theirs: 1}[ours] and ours != np.int16
    assert np.zeros(1, ours).dtype == tnp.zeros(1, ours).dtype == ours == np.dtype(theirs)
    assert isinstance(ours(1), ours) and isinstance(theirs(1), ours) and not isinstance(ours([1]), ours)
    assert np.issubdtype(theirs, ours) and np.issubdtype(ours, np.generic)
    assert ours(tnp.ones(2, "int16")).dtype == theirs


def test_a_scalar_type_keeps_the_gradient():
    assert nf.grad(lambda x: np.float32(x) * 3 + tnp.float64([x, x]).sum())(2.0) == 5


@pytest.mark.parametrize("mode", MODES)
def test_assigning_a_shape(mode):
    def use(xp, a):
        y, whole = a * 2, a + 0
        y.shape = (2, -1)
        y[0, 1] = 9
        part = whole[2:]
        last = part[-1:]
        part.shape = 2, 2
        part[0] = 0
        last += 1
        return y, whole, part

    assert compare(use, [np.arange(6.0)], mode)


def test_views_of_a_reshaped_array_still_differentiate():
    def loss(x):
        tail, squares = x[4:], x * x
        x.shape = (2, 3)
        tail *= 5
        return x[1].sum() + squares[0]

    assert_array_equal(nf.grad(loss)(np.ones(6)).ravel(), [2, 0, 0, 1, 5, 5])


def test_a_shape_that_needs_a_copy_is_refused():
    assert not compare(lambda xp, a: setattr(a.T, "shape", (6,)), [np.ones((2, 3))], "eager")


def test_memory_attributes():
    def use(xp, a):
        grown, frozen = a.copy(), a.copy()
        grown.resize(3, 3)
        frozen.setflags(write=False)
        a.setfield(1, "int32", 4)
        flags = a.flags.c_contiguous, a.T.flags["F"], frozen.flags.writeable, a.nbytes, a.strides
        return (
            grown,
            flags,
            frozen.base is None,
            frozen[0].base is frozen,
            a.getfield("int16", 6),
            a.byteswap(),
        )

    assert compare(use, [np.ones((2, 3))], "eager")


def test_the_class_makes_an_empty_array():
    x = tnp.ndarray((2, 3), "int8", order="F")
    assert (type(x), x.shape, x.dtype, x.strides) == (nf.Tensor, (2, 3), np.int8, (1, 2))
    assert_array_equal(tnp.ndarray(2, "uint8", bytearray(b"abc"), 1), [98, 99])


def test_every_attribute_of_numpys_array_is_there():
    assert not [name for name in dir(np.ndarray) if name[0] != "_" and not hasattr(nf.Array, name)]


def test_types_with_their_own_protocols_are_asked():
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "ufunc"

        def __array_function__(self, *args):
            return "function"

    assert (np.add(tnp.ones(1), Other()), np.concatenate([tnp.ones(1), Other()])) == ("ufunc", "function")
    assert tnp.ones(1) + Other() == "ufunc"


def test_the_namespace_has_every_name_and_its_tensorflow_spelling():
    import ndflow.experimental.numpy.linalg as linalg

    from ndflow.experimental import numpy as experimental
    from ndflow.numpy.lib.stride_tricks import sliding_window_view

    assert experimental is nf.experimental.numpy is tnp is tnp.ones(1).__array_namespace__()
    assert linalg is tnp.linalg and sliding_window_view is tnp.lib.stride_tricks.sliding_window_view
    assert not [name for name in np.__all__ if not hasattr(tnp, name)]
    assert tnp.ones(1).device == tnp.__array_namespace_info__().default_device()


@pytest.mark.parametrize("mode", MODES)
def test_a_host_call_writes_to_out(mode):
    import scipy.special

    def use(xp, a):
        first, second = xp.zeros(3), xp.zeros((2, 3))
        returned = scipy.special.sici(a, first, second[1])
        return returned[0] is first, first, second

    assert compare(use, [np.arange(1.0, 4.0)], mode)


def test_strings_stay_numpys():
    with composing():
        words = tnp.concatenate([tnp.array(["a"]), tnp.full(1, "b")])
    assert type(words) is np.ndarray and words.tolist() == ["a", "b"]


def test_as_strided_stays_inside_the_storage():
    with pytest.raises(ValueError, match="leaves"):
        tnp.lib.stride_tricks.as_strided(tnp.ones(4), (5,), (8,))


def test_files_are_numpys(tmp_path):
    x = tnp.arange(6.0).reshape(2, 3)
    tnp.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "x.npz", x=x)
    tnp.savetxt(tmp_path / "x.txt", x)
    read = [tnp.load(tmp_path / "x.npy"), tnp.loadtxt(tmp_path / "x.txt"), tnp.genfromtxt(tmp_path / "x.txt")]
    assert {type(each) for each in read} == {nf.Array}
    with tnp.load(tmp_path / "x.npz") as archive:
        for each in (*read, archive["x"], np.load(tmp_path / "x.npy")):
            assert_array_equal(each, x)


def test_pandas_takes_arrays():
    pd = pytest.importorskip("pandas")

    def use(xp):
        x = xp.arange(6.0).reshape(3, 2)
        frame = pd.DataFrame(x, index=xp.arange(3) * 2)
        frame["more"] = x[:, 0] * frame[1] + x.sum()
        frame["filled"] = x.max()
        frame["mean"] = xp.mean(xp.log(frame[1]).diff())
        frame["scaled"] = xp.maximum(frame[0], x[:, 1]) * pd.Series(x[:, 1], frame.index)
        return frame[x[:, 0] > 0].iloc[xp.asarray([1, 0])]

    pd.testing.assert_frame_equal(use(tnp), use(np))


def test_matplotlib_draws_the_same_picture():
    figures = pytest.importorskip("matplotlib.figure")

    def draw(xp):
        x, figure = xp.linspace(0, 1, 9), figures.Figure(figsize=(2, 2), dpi=30)
        axes = figure.subplots()
        axes.imshow(xp.outer(x, x))
        axes.plot(x, xp.sin(x), linewidth=x.sum())
        axes.scatter(x, x, c=x)
        axes.hist(x)
        axes.set_xlim(x.min(), x.max())
        figure.savefig(picture := io.BytesIO(), format="raw")
        return picture.getvalue()

    assert draw(tnp) == draw(np)


def test_scipy_and_scikit_learn_take_arrays():
    models = pytest.importorskip("sklearn.linear_model")
    from scipy import integrate, linalg, optimize, sparse

    def use(xp):
        x = xp.asarray([[2.0, 1.0], [1.0, 3.0], [0.0, 1.0]])
        return [
            models.Ridge(alpha=x[0, 1]).fit(x, x[:, 0]).predict(x),
            linalg.expm(x[:2]),
            optimize.minimize(lambda v: xp.sum((v - x[0]) ** 2), xp.zeros(2)).x,
            integrate.solve_ivp(lambda t, y: -xp.sin(y), (0, 1), x[0]).y,
            sparse.csr_array(x) @ x[0],
        ]

    for ours, theirs in zip(use(tnp), use(np), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("mode", MODES)
def test_a_view_takes_the_array_class(mode):
    def use(xp, a):
        views = [a.view(xp.ndarray), a.view(dtype=xp.ndarray), a.view(type=np.ndarray)]
        views.append(a.view("int64", xp.ndarray))
        for position, view in enumerate(views):
            view[position] = 0
        return views

    assert compare(use, [np.arange(1.0, 6.0)], mode)
