"""The text readers take what NumPy's take, and refuse the rest in NumPy's words."""

import io
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf
import ndflow.numpy as xp
from tests.modes import composing

TABLE = [[1.5, -2], [3, 400]]
FILES = {
    "windows": (b"1.5,-2\r\n3,4e2\r\n", {}),
    "byte order mark": (b"\xef\xbb\xbf1.5,-2\n3,4e2\n", {"encoding": "utf-8-sig"}),
    "utf-16": ("1.5,-2\n3,4e2\n".encode("utf-16"), {"encoding": "utf-16"}),
    "comments and gaps": (b"# title\n1.5, -2\n\n3 ,4e2", {}),
    "decimal commas": (
        b"1,5;-2\n3;4e2\n",
        {"delimiter": ";", "converters": dict.fromkeys([0, 1], lambda text: float(text.replace(",", ".")))},
    ),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


@pytest.mark.parametrize("reader", ["loadtxt", "genfromtxt"])
@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_by_path_and_as_a_stream(name, reader, path):
    content, options = FILES[name]
    path.write_bytes(content)
    read, options = getattr(xp, reader), {"delimiter": ",", **options}
    with open(path, encoding=options.get("encoding")) as stream, composing():
        from_stream = read(stream, **options)
    for table in (read(path, **options), read(str(path), **options), from_stream):
        assert isinstance(table, nf.Array)
        assert_array_equal(table, TABLE)


@pytest.mark.parametrize("content", [b"x,y\n1,2\n", b"1,2\n3\n", b"1;2\n", b"1,\xff\n"])
def test_a_refusal_names_its_cause(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError) as numpys:
        np.loadtxt(path, delimiter=",", encoding="utf-8")
    with pytest.raises(numpys.type, match=re.escape(str(numpys.value))):
        xp.loadtxt(path, delimiter=",", encoding="utf-8")


def test_named_columns_and_missing_values_stay_numpys(path):
    path.write_bytes(b"x,y\n1,\n3,4\n")
    assert_array_equal(xp.genfromtxt(path, delimiter=",", names=True)["y"], [np.nan, 4])
    masked = xp.genfromtxt(path, delimiter=",", skip_header=1, usemask=True)
    assert_array_equal(masked.mask, [[False, True], [False, False]])


def read_and_close(path):
    with open(path) as stream:
        return xp.loadtxt(stream, max_rows=1)


FIRST_ROWS = {
    "path": lambda path: xp.loadtxt(path, max_rows=1),
    "file": read_and_close,
    "text in memory": lambda path: xp.genfromtxt(io.StringIO(path.read_text()), max_rows=1),
    "iterator": lambda path: xp.loadtxt(iter(path.read_text().splitlines()), max_rows=1),
}


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize("name", FIRST_ROWS)
def test_each_compiled_call_reads_from_the_start(name, path):
    first_row = FIRST_ROWS[name]
    scaled = nf.function(lambda x: x * first_row(path))
    for turn in range(12):
        path.write_text(f"{turn} 2\n3 4\n")
        assert_array_equal(scaled(np.ones(2)), [turn, 2])


def test_a_compiled_function_goes_on_through_a_stream_that_it_is_given(path):
    path.write_text("1 2\n3 4\n5 6\n")
    with open(path) as stream:
        scaled = nf.function(lambda x: x * xp.loadtxt(stream, max_rows=1), strict=True)
        assert_array_equal([scaled(np.ones(2)) for _ in range(3)], [[1, 2], [3, 4], [5, 6]])
    assert scaled.experimental_get_tracing_count() == 1


def test_each_compiled_call_writes_to_the_file_that_it_opens(path):
    @nf.function
    def save(x):
        with open(path, "w") as stream:
            xp.savetxt(stream, 2 * x)

    with pytest.warns(nf.CompileWarning, match="open"):
        save(np.zeros(2))
    for value in (1.0, 2.0):
        save(np.full(2, value))
        assert_array_equal(np.loadtxt(path), [2 * value] * 2)
