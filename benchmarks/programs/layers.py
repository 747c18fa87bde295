"""The functions and classes that the networks are built from, in a module of their own as users keep them."""

import numpy as np


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def normalise(x):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


def causal_attention(q, k, v):
    length, width = q.shape[-2:]
    scores = q @ k.swapaxes(-1, -2) / width**0.5
    return softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf)) @ v


def convolve(images, filters):
    """Images are (batch, height, width, channels), and filters (size, size, channels, features)."""
    batch, height, width, _ = images.shape
    size = len(filters)
    out = np.empty((batch, height - size + 1, width - size + 1, filters.shape[3]), dtype=images.dtype)
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            out[:, i, j] = np.tensordot(images[:, i : i + size, j : j + size], filters, axes=3)
    return out


def pool(images):
    batch, height, width, channels = images.shape
    out = np.empty((batch, height // 2, width // 2, channels), dtype=images.dtype)
    for i in range(height // 2):
        for j in range(width // 2):
            out[:, i, j] = images[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max(axis=(1, 2))
    return out


class SelfAttention:
    def __init__(self, projection, output, heads):
        self.projection = projection
        self.output = output
        self.heads = heads

    def split_heads(self, x):
        return x.reshape(*x.shape[:2], self.heads, -1).transpose(0, 2, 1, 3)

    def __call__(self, x):
        q, k, v = (self.split_heads(part) for part in np.split(x @ self.projection, 3, axis=-1))
        return causal_attention(q, k, v).transpose(0, 2, 1, 3).reshape(x.shape) @ self.output
