"""pandas objects as data in a loss. pandas's own result is the oracle."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
from tests.scipy.signatures import find_mismatches

pd = pytest.importorskip("pandas")
W = np.array([0.5, -0.7])


def frame(seed, is_mixed=False):
    values = np.random.default_rng(seed).uniform(1, 2, (5, 3))
    values[seed % 5, 2] = values[3, 0] = np.nan
    made = pd.DataFrame(values, list("vwxyz"), ["a", "b", "y"])
    return made.assign(n=np.arange(5) + seed, group=list("ppqqp")) if is_mixed else made


def series(seed):
    return pd.Series(np.arange(4.0) + seed, list("zvuw"))


def updated(w, df, s):
    total = w[0] * df.a
    alias = total
    total += s * w[1]
    return alias.sum()


LOSSES = {
    "skipped NaNs": lambda w, df, s: np.mean((w[0] * df["a"] + df.b * w[1] - df["y"]) ** 2),
    "aligned": lambda w, df, s: np.sum(np.exp(df.b * w[0]) / (s + w[1] + 1)) + (s - w[0] * df.b).count(),
    "array meets series": lambda w, df, s: np.std(np.ones((5, 2)) @ w - df.y) + (df.y * w[0]).std(),
    "data alone": lambda w, df, s: w[0] * np.mean(df.y) + w[1] * np.sum(np.log(df.a)) * np.max(df.y),
    "frame": lambda w, df, s: ((df[["a", "b"]] * w) ** 2).mean(axis=1).var() + np.mean(df[["y", "b"]] / w),
    "frame and series": lambda w, df, s: (w * df[["b", "y"]]).sub(s * w[0], axis=0).abs().max().sum(),
    "product": lambda w, df, s: (
        np.sum((w @ df[["a", "b"]].T - df.y) ** 2) + (df.b * w[0]).dot(df.b.iloc[::-1])
    ),
    "frame times array": lambda w, df, s: np.sum((df[["a", "b"]] @ w - df.y) ** 2) + s[:2] @ w,
    "as arrays": lambda w, df, s: (
        np.sum(df[["b"]].to_numpy() @ w[:1]) + np.dot(s, s * w[1]) * (s * w[0]).values[1]
    ),
    "moved": lambda w, df, s: (
        (x := df.b * w[0]).diff().iloc[1:].prod() + x["w"] + x.shift(2).loc["x":"y"].sum()
    ),
    "filled": lambda w, df, s: (
        (x := df.y * w[1]).fillna(w[0]).clip(-1, 1).sum() + x.where(x < -1).cumsum().sum()
    ),
    "ufuncs": lambda w, df, s: np.maximum(df.y, w[0] * 3).min() + np.hypot(w[1], s).sum(skipna=False),
    "in place": updated,
}


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_values_and_gradients_are_pandas_own(loss, is_mixed):
    eager = nf.value_and_grad(loss)
    compiled = nf.function(eager, strict=True)
    for seed in range(2):
        data = frame(seed, is_mixed), series(seed)
        slopes = [(loss(W + step, *data) - loss(W - step, *data)) / 2e-6 for step in 1e-6 * np.eye(2)]
        for value, gradient in (eager(W, *data), compiled(W, *data)):
            assert_allclose(value, loss(W, *data))
            assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-8)
    assert compiled.experimental_get_tracing_count() == 1
    rows = np.stack([W, 2 * W])
    assert_allclose(nf.vmap(lambda w: loss(w, *data))(rows), [loss(w, *data) for w in rows])


def test_new_labels_and_changed_values_are_seen():
    df, s = frame(0), series(0)
    compiled = nf.function(lambda w: (w[0] * df.b - s).sum(), strict=True)
    for change in (lambda: None, lambda: df.__setitem__("b", 2.0), lambda: setattr(s, "index", list("abvw"))):
        change()
        assert_allclose(compiled(W), (W[0] * df.b - s).sum())


def relabelled(w, df):
    df["c"] = df.a * 2
    df["label"] = "text"
    return w[0] * df["c"].sum() + len(df.columns)


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        relabelled,
        lambda w, df: w[0] * df.groupby(df.b > 1.5).y.mean().sum(),
        lambda w, df: (df.y * w[0]).rolling(2).mean().sum(),
        lambda w, df: df.y * w[0],
        lambda w, df: pd.concat([df.a, df.b]).sum() * w,
    ],
)
def test_what_has_no_rule_runs_in_pandas(function, is_mixed):
    compiled = nf.function(function)
    with pytest.warns(nf.CompileWarning):
        for seed in range(2):
            ours, theirs = frame(seed, is_mixed), frame(seed, is_mixed)
            found, expected = compiled(W, ours), function(W, theirs)
            assert (type(found) is pd.Series) == (type(expected) is pd.Series)
            assert_allclose(found, expected)
            pd.testing.assert_frame_equal(ours, theirs)


def as_an_element(values):
    df = frame(1)
    df.loc["v", "a"] = values.sum()
    return df["a"]


def as_a_column(values):
    df = frame(1)
    df["new"] = values
    return df["new"]


@pytest.mark.parametrize(
    ("method", "name"),
    [
        (lambda x: x.rolling(2).mean(), "Series.rolling"),
        (lambda x: x.interpolate(), "Series.interpolate"),
        (lambda x: pd.concat([x, x]), "pandas"),
        (as_a_column, "pandas"),
        (as_an_element, "pandas"),
        (lambda x: as_a_column(x.to_numpy()), "pandas"),
    ],
)
def test_a_gradient_that_needs_a_method_with_no_rule_names_it(method, name):
    with pytest.raises(nf.NoGradientError, match=name):
        nf.grad(lambda w: method(frame(0).y * w[0]).sum())(W)


def test_logging_and_masks_leave_the_gradient():
    df = frame(0)

    def loss(w):
        residual = df.y * w[0]
        assert residual.describe()["count"] == 4 and "dtype: float64" in str(residual)
        assert len(pd.DataFrame({"residual": residual})) == 5
        return residual[df.b > 1.2].sum() + residual.dropna().values.sum()

    assert_allclose(nf.grad(loss)(W), [df.y[df.b > 1.2].sum() + df.y.sum(), 0])
    with pytest.raises(ValueError, match="identically-labeled"):
        nf.grad(lambda w: (df.y * w[0] > series(0)).sum())(W)


def test_a_column_may_be_called_name():
    frame = pd.DataFrame({"name": [1.0, 2.0], "other": [3.0, 4.0]})

    def loss(w):
        scaled = frame * w
        return scaled.name.sum() * len(scaled.other.name)

    assert nf.grad(loss)(2.0) == 15


def assert_transforms_match_pandas(function):
    """`function(W)` gives the same value, or the same exception type, under `jit` and `grad`."""
    compiled, differentiated = nf.jit(function), nf.value_and_grad(function)
    calls = [compiled] * 3 + [lambda w: differentiated(w)[0]]
    try:
        expected = function(W)
    except Exception as error:
        for call in calls:
            with pytest.raises(type(error)):
                call(W)
    else:
        for call in calls:
            assert_allclose(call(W), expected, rtol=1e-6)


def make_frame_of_two_blocks():
    return pd.DataFrame({"a": [1.0, 2.0]}).assign(b=[3.0, 4.0])


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.values,
        lambda x: x.to_numpy(),
        lambda x: x.to_numpy(copy=True),
        lambda x: x.to_numpy(np.float32),
        lambda x: x.T.to_numpy(),
        lambda x: x.copy().values,
        lambda x: x.shift(1).values,
        lambda x: np.asarray(x),
        lambda x: np.array(x),
    ],
)
@pytest.mark.parametrize(
    "data", [series(0), frame(0), make_frame_of_two_blocks()], ids=["1-d", "2-d", "blocks"]
)
def test_arrays_are_read_only_views_or_copies_as_in_pandas(data, convert):
    def write_array(w):
        product = data * w[0]
        array = convert(product)
        array[0] = w[1]
        return np.nansum(array) + np.nansum(product.values)

    assert_transforms_match_pandas(write_array)


def test_a_frame_from_a_method_with_no_rule_keeps_its_writeable_copy():
    data = make_frame_of_two_blocks()

    def write_array(w):
        array = (data * w[0]).round().to_numpy()
        array[0] = 0
        return w.sum()

    assert_allclose(nf.grad(write_array)(W), [1, 1])


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_column_does_not_see_a_later_assignment_to_its_frame(is_mixed):
    def assign_after_selection(w, df):
        column = df["b"]
        df.loc["v", "b"] = 100.0
        return column.sum() * w

    expected = assign_after_selection(W, frame(0, is_mixed))
    assert_allclose(nf.jit(assign_after_selection)(W, frame(0, is_mixed)), expected)


def test_read_only_arrays_are_inputs_of_every_transform():
    data = frame(0).fillna(1.0).to_numpy()
    assert not data.flags.writeable

    def double_first_row(x):
        x[0] *= 2
        return np.sum(x**2)

    expected = 2 * data * [[4], [1], [1], [1], [1]]
    for gradient in (nf.grad(double_first_row), nf.jit(nf.grad(double_first_row), strict=True)):
        assert_allclose([gradient(data), gradient(data)], [expected] * 2)
    assert_allclose(nf.vmap(np.sum)(data), data.sum(1))
    with pytest.raises(ValueError, match="read-only"):
        nf.jit(double_first_row)(data)


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda df: df.sum(axis=None) + df.std(axis=None) + df.prod(axis=None),
        lambda df: df.sum(axis="rows").sum(),
        lambda df: df.add(df.b, axis="depth"),
        lambda df: df.b.add(df.a, axis=1),
        lambda df: df.b.sum(skipna=None),
        lambda df: df.b.count(0),
        lambda df: df.b.diff(1.5),
        lambda df: df.b[0],
        lambda df: (df.b > 0) & ([True] * 5),
        lambda df: np.maximum(df, df.b),
        lambda df: np.add(df, df.mean()).sum(axis=None),
        lambda df: (column := df.b).sum() * (column.T is column),
    ],
)
def test_arguments_are_read_and_rejected_as_in_pandas(function):
    data = frame(0)
    assert_transforms_match_pandas(lambda w: function(data * w[0]))


def test_an_option_with_no_rule_goes_to_pandas():
    data = frame(0)
    with pytest.raises(nf.NoGradientError, match="to_numpy"):
        nf.grad(lambda w: (data.y * w[0]).to_numpy(na_value=0.0).sum())(W)


def list_modelled_methods():
    from ndflow._pandas.labelled import Labelled

    return [
        pytest.param(cls, name, method, id=f"{cls.__name__}.{name}")
        for cls in (pd.Series, pd.DataFrame)
        for name, method in vars(Labelled).items()
        if inspect.isfunction(method) and not name.startswith("_") and hasattr(cls, name)
    ]


#: pandas declares these parameters keyword-only, but takes them by position with a deprecation warning.
POSITIONAL_OPTIONS = {"axis is at another position", "skipna is at another position"}
#: Differences that change no result, by method.
ALLOWED_MISMATCHES = {
    **dict.fromkeys(("mean", "median", "min", "max"), POSITIONAL_OPTIONS),
    # For a Series the default is None, which is the same axis as 0.
    **dict.fromkeys(("sum", "prod", "std", "var"), POSITIONAL_OPTIONS | {"axis has another default"}),
    "where": {"other has another default"},  # a sentinel that means NaN
    "count": {"axis is not a parameter of the library's function"},  # a Series leaves it to pandas
}


@pytest.mark.parametrize(("cls", "name", "method"), list_modelled_methods())
def test_parameters_have_pandas_names_positions_and_defaults(cls, name, method):
    assert set(find_mismatches(method, getattr(cls, name))) <= ALLOWED_MISMATCHES.get(name, set())


@pytest.mark.parametrize(("cls", "name", "method"), list_modelled_methods())
def test_a_new_parameter_reaches_pandas_with_the_values(cls, name, method, monkeypatch):
    data = series(0) if cls is pd.Series else frame(0)
    required = [p for p in inspect.signature(method).parameters.values() if p.default is p.empty]
    arguments = [1.0 for p in required[1:] if p.kind is p.POSITIONAL_OR_KEYWORD]
    received = []

    def call_method(w):
        product = data * w[0]
        with monkeypatch.context() as patch:
            patch.setattr(cls, name, lambda self, *args, new_option: received.append(self) or 0)
            getattr(product, name)(*arguments, new_option=1)
        return w.sum()

    nf.grad(call_method)(W)
    assert len(received) == 1 and received[0].equals(data * W[0])
