"""A small transformer that reads its whole text for each new token, so that every call has a new size."""

import numpy as np

from benchmarks.programs.layers import gelu, normalise, softmax


def make_model(rng, width=64, depth=2, vocabulary=256, context=128):
    def matrix(rows, columns):
        return (rng.standard_normal((rows, columns)) / rows**0.5).astype(np.float32)

    shapes = {"qkv": (1, 3), "out": (1, 1), "expand": (1, 4), "contract": (4, 1)}
    blocks = [{name: matrix(m * width, n * width) for name, (m, n) in shapes.items()} for _ in range(depth)]
    return {"tokens": matrix(vocabulary, width), "positions": matrix(context, width), "blocks": blocks}


def attend(x, block, heads):
    n, width = x.shape
    q, k, v = (
        each.reshape(n, heads, -1).transpose(1, 0, 2) for each in np.split(x @ block["qkv"], 3, axis=-1)
    )
    scores = q @ k.transpose(0, 2, 1) / (width // heads) ** 0.5
    weights = softmax(np.where(np.tril(np.ones((n, n), dtype=bool)), scores, -1e9))
    return (weights @ v).transpose(1, 0, 2).reshape(n, width) @ block["out"]


def next_logits(model, text, heads=4):
    x = model["tokens"][text] + model["positions"][: len(text)]
    for block in model["blocks"]:
        x = x + attend(normalise(x), block, heads)
        x = x + gelu(normalise(x) @ block["expand"]) @ block["contract"]
    return normalise(x[-1]) @ model["tokens"].T
