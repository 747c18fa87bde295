"""The networks in Numba. Sums and constants take the data's dtype, or float32 work would widen."""

import math

import numpy as np
from numba import njit, prange


@njit(fastmath=True)
def _softmax_row(row, out):
    largest = row[0]
    for j in range(len(row)):
        largest = max(largest, row[j])
    total = row.dtype.type(0)
    for j in range(len(row)):
        out[j] = math.exp(row[j] - largest)
        total += out[j]
    for j in range(len(row)):
        out[j] /= total


@njit
def softmax(x):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            _softmax_row(x[i, j], out[i, j])
    return (out,)


@njit(fastmath=True)
def _normalise_row(row, gain, bias, out):
    real = row.dtype.type
    total = squares = real(0)
    for k in range(len(row)):
        total += row[k]
    mean = real(total / len(row))
    for k in range(len(row)):
        squares += (row[k] - mean) * (row[k] - mean)
    scale = real(1 / math.sqrt(squares / len(row) + 1e-5))
    for k in range(len(row)):
        out[k] = gain[k] * (row[k] - mean) * scale + bias[k]


@njit
def layer_norm(x, gain, bias):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            _normalise_row(x[i, j], gain, bias, out[i, j])
    return (out,)


@njit
def attention(q, k, v):
    batch, heads, length, width = q.shape
    out = np.empty_like(v)
    scale = q.dtype.type(width**-0.5)
    for b in range(batch):
        for h in range(heads):
            scores = (scale * q[b, h]) @ k[b, h].T
            weights = np.zeros_like(scores)
            for i in prange(length):
                _softmax_row(scores[i, : i + 1], weights[i, : i + 1])
            np.dot(weights, v[b, h], out[b, h])
    return (out,)


@njit
def convolution(images, filters, bias):
    batch, height, width, channels = images.shape
    size, features = len(filters), len(bias)
    rows, columns = height - size + 1, width - size + 1
    out = np.empty((batch, rows, columns, features), images.dtype)
    patches = np.empty((rows, columns, size, size * channels), images.dtype)
    lines = images.reshape(batch, height, width * channels)
    for b in range(batch):
        for i in prange(rows):
            for j in range(columns):
                for di in range(size):
                    window = lines[b, i + di, j * channels :]
                    for k in range(size * channels):
                        patches[i, j, di, k] = window[k]
        flat = out[b].reshape(rows * columns, features)
        np.dot(patches.reshape(rows * columns, -1), filters.reshape(-1, features), flat)
        for pixel in range(rows * columns):
            for k in range(features):
                flat[pixel, k] += bias[k]
    return (out,)


@njit(fastmath=True)
def max_pool(images):
    batch, height, width, channels = images.shape
    out = np.empty((batch, height // 2, width // 2, channels), images.dtype)
    for b in prange(batch):
        for i in range(height // 2):
            for j in range(width // 2):
                for c in range(channels):
                    top = max(images[b, 2 * i, 2 * j, c], images[b, 2 * i, 2 * j + 1, c])
                    bottom = max(images[b, 2 * i + 1, 2 * j, c], images[b, 2 * i + 1, 2 * j + 1, c])
                    out[b, i, j, c] = max(top, bottom)
    return (out,)


@njit(fastmath=True, error_model="numpy")
def lstm(inputs, w, u, bias):
    length, batch, _ = inputs.shape
    n = len(u)
    one = inputs.dtype.type(1)
    hidden = np.zeros((batch, n), inputs.dtype)
    cell = np.zeros_like(hidden)
    states = np.empty((length, batch, n), inputs.dtype)
    for t in range(length):
        z = inputs[t] @ w + hidden @ u + bias
        hidden = states[t]
        for b in prange(batch):
            for j in range(n):
                forget = one / (one + math.exp(-z[b, j]))
                admit = one / (one + math.exp(-z[b, n + j]))
                emit = one / (one + math.exp(-z[b, 2 * n + j]))
                cell[b, j] = forget * cell[b, j] + admit * math.tanh(z[b, 3 * n + j])
                hidden[b, j] = emit * math.tanh(cell[b, j])
    return (states,)
