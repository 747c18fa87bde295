"""Functions with Python's own control flow. Each takes a matrix of five columns, and any number of rows."""

import math

import numpy as np

import ndflow as nf

TABLE = np.linspace(-1, 1, 5)


def branch_on_data(x):
    if x.sum() > 0:
        return np.sqrt(x.sum()) * x @ TABLE
    elif x[0, 0] > 0 and x[1, 1] > 0:
        return x[:, 0]
    return -x[:, 1]


def while_with_two_tests(x):
    iterations = 0
    while np.abs(x).max() > 0.2 and iterations < 50:
        x = np.tanh(x) * 0.7
        iterations += 1
    return x * iterations


def sum_of_rows(x):
    total = 0
    for row in x:
        total = total * 0.5 + row**2
    return total / len(x)


def break_and_continue(x):
    total = 0.0
    for i, row in enumerate(x):
        if row[0] < -0.5:
            continue
        if row[1] > 1:
            break
        total += math.sqrt(row[0] + 0.5) * i
    else:
        total -= x[0, 0]
    return total


def return_from_a_nest(x):
    for i in range(len(x)):
        for j in range(5):
            if x[i, j] > 1.2:
                return x[i] * j
    return x[0] ** 2


def swapped_buffers(x):
    old, new = x.copy(), np.zeros_like(x)
    for _ in range(31):
        new[:, 1:-1] = 0.5 * (old[:, 2:] + old[:, :-2]) + 0.1 * new[:, 1:-1]
        old, new = new, old
    return old - 2 * new


def growing_slices(x):
    for i in range(1, len(x)):
        x[i] -= 0.1 * x[:i].T @ x[:i, 0] + x[i:].max(axis=0) + x[i::-1, 2].cumsum()[-1] / 9
    return x


def independent_elements(x):
    y = np.zeros(x.shape)
    for i in range(len(x)):
        for j in range(1, 5):
            y[i, j] = x[i, j] * x[i, j - 1] if x[i, j] > 0 else TABLE[j] * i
    return y


def rows_with_loops_of_their_own(x):
    steps = np.zeros(len(x))
    for i in range(len(x)):
        size = abs(x[i, 0]) + 1
        while size > 0.1:
            size *= 0.6
        steps[i] = size
    return steps


def recurrence(x):
    for i in range(1, len(x)):
        for j in range(5):
            x[i, j] += 0.5 * x[i - 1, 4 - j]
    return x


def masks_in_a_while(x):
    while (large := np.abs(x) > 0.5).any():
        x[large] = 0.5 * x[large] + 0.01 * x[large].mean()
    return x


def stopped_gradient(x):
    while x.max() < 9:
        x = np.abs(x) * 2 + nf.stop_gradient(x * 0 + 1)
    return x


def blocks(x):
    y = np.zeros((len(x), 6))
    for j in range(2):
        y[:, 3 * j : 3 * j + 2] = x[:, 2 * j : 2 * j + 2] * x[:, j + 1 : j + 4].max(axis=1)[:, None]
    return y


def ragged_rows(x):
    values, ends = np.cos(np.arange(6000.0)) * x[0, 0], (np.abs(x[:, 0]) ** 3 * 900).astype(int)
    total = 0.0
    for i in range(len(x)):
        row = values[5 : ends[i]]
        if row.sum() < 1:
            total = 0.5 * total + row @ row
    return total


def appended_states(x):
    states = [state := x[0] * 0]
    for row in x:
        state = np.tanh(state + row) if row[0] > 0 else state / 2
        states.append(state)
    return np.stack(states, axis=1)


def comprehension(x):
    return np.array([row.max() if row[0] > 0 else row.min() for row in x]) * x[:, 0]


def size_as_a_condition(x):
    return x[-1] + x[2] if len(x) > 4 else x[0] / len(x)


PROGRAMS = [value for value in list(globals().values()) if getattr(value, "__module__", None) == __name__]


def inputs(*rows):
    return [np.random.default_rng(seed).normal(size=(count, 5)) for seed, count in enumerate(rows)]


def slope(function, x, direction):
    """That of the sum of the results, by central differences."""
    return np.sum(function(x + 1e-6 * direction) - function(x - 1e-6 * direction)) / 2e-6
