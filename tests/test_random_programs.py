"""Seeded random programs agree with NumPy in every mode, and their gradients with finite differences.

NDFLOW_RANDOM_SEEDS=start:stop tries other seeds.
"""

import os

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.backends.cpu.schedule import double_buffering, loop_nests, rerolling, tiling
from ndflow.compiler import chunking
from ndflow.compiler.lowering import simplify
from ndflow.compiler.passes import fusion, layouts, shifted_sums
from tests import modes
from tests.random_programs import generate

SEEDS = range(*map(int, os.environ.get("NDFLOW_RANDOM_SEEDS", "0:120").split(":")))

#: The programs are tiny, and these passes wait for large ones.
THRESHOLDS = [
    (double_buffering, {"_MIN_ELEMENTS": 1, "_MIN_COVERAGE": 0, "_MIN_SWAPS_FOR_FULL_COPY": 4}),
    (fusion, {"_MIN_SIBLING_ELEMENTS": 1}),
    (
        layouts,
        {"_MIN_ELEMENTS": 1, "_MIN_ROW_LENGTH": 2, "_TRANSPOSE_COST": 0.01, "_TRANSPOSED_ALLOCATION_COST": 0},
    ),
    (chunking, {"_NANOSECONDS_PER_CHUNK": 1}),
    (loop_nests, {"_MIN_SHORT_ROWS": 1, "_ROWS_PER_BAND": 2}),
    (tiling, {"_MIN_ROWS": 2, "_MIN_NANOSECONDS": 0, "_MIN_TILE_NANOSECONDS": 0}),
    (rerolling, {"_MIN_LAUNCHES": 0, "_MIN_ITERATIONS": 2}),
    (shifted_sums, {"_MIN_ELEMENTS": 1, "_MAX_BOUNDARY_FRACTION": 0.9, "_MIN_PADDED_TERMS": 2}),
    (simplify, {"_MAX_SMALL_ELEMENTS": 1, "_MIN_EXPANSION": 2}),
]


@pytest.fixture(autouse=True)
def every_pass_on_odd_seeds(seed, monkeypatch):
    for module, values in THRESHOLDS if seed % 2 else ():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def outcome(program, function, buffers):
    """The results, then the buffers that the arguments are views of."""
    return modes.plain([*function(*program.arguments(buffers)), *buffers])


def stacked(program, seeds):
    """A row for each seed. A row of a vector is an immutable scalar, so rows get one more axis."""
    return [np.stack(rows)[:, None] for rows in zip(*map(program.buffers, seeds), strict=True)]


def unstacked(rows):
    return [row[0, ...] for row in rows]


def assert_agree(program, found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), program.source
        np.testing.assert_allclose(ours, theirs, program.tolerance, program.tolerance, err_msg=program.source)


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_writes_agree_with_numpy(seed):
    program = generate(seed)
    expected = [outcome(program, program.function(np), program.buffers(data)) for data in range(3)]
    function = program.function(tnp)

    def ours(data):
        return [tnp.asarray(buffer) for buffer in program.buffers(data)]

    assert_agree(program, outcome(program, function, ours(0)), expected[0])
    with modes.composing():
        composed = outcome(program, function, ours(0))
    assert_agree(program, composed, expected[0])

    # As it stands: written for NumPy, and given NumPy's arrays.
    compiled = nf.function(program.function(np), strict=True)
    for data in range(3):
        assert_agree(program, outcome(program, compiled, program.buffers(data)), expected[data])
    assert compiled.experimental_get_tracing_count() == 1

    stacks = [tnp.asarray(rows) for rows in stacked(program, range(3))]
    results = nf.vmap(lambda *rows: function(*program.arguments(unstacked(rows))))(*stacks)
    for data in range(3):
        assert_agree(
            program,
            [rows[data] for rows in modes.plain([*results, *[stack[:, 0] for stack in stacks]])],
            expected[data],
        )


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_gradients_agree_with_finite_differences(seed):
    program = generate(seed, smooth=True)
    function, arguments = program.function(np), program.inputs.viewer()

    def loss(buffers):
        results = [*function(*arguments(buffers)), *buffers]
        return sum(np.sum(np.cos(np.arange(np.size(x))).reshape(np.shape(x)) * x) for x in results)

    rng = np.random.default_rng(seed)
    directions = [rng.standard_normal(buffer.shape) for buffer in program.buffers(0)]

    def assert_right(gradients, data, step=1e-6):
        def moved(distance):
            buffers = program.buffers(data)
            for buffer, direction in zip(buffers, directions, strict=True):
                buffer += distance * direction
            return loss(buffers)

        slope = sum(
            np.sum(g * direction) for g, direction in zip(modes.plain(gradients), directions, strict=True)
        )
        assert slope == pytest.approx((moved(step) - moved(-step)) / (2 * step), rel=1e-5, abs=1e-5), (
            program.source
        )

    gradient = nf.grad(loss)
    assert_right(gradient(program.buffers(0)), 0)
    compiled = nf.function(nf.vmap(lambda rows: gradient(unstacked(rows))), strict=True)
    for rows in ((0, 1), (2, 0)):
        gradients = compiled(stacked(program, rows))
        for row, data in enumerate(rows):
            assert_right([g[row] for g in gradients], data)
