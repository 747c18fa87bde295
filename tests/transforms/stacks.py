"""Ways to one gradient of a scalar function of one array, each through another stack of transforms."""

import numpy as np

import ndflow as nf
from ndflow.core.array import shared
from ndflow.transforms import replay
from ndflow.transforms.tracing import Tracer
from tests import modes


def replayed(function):
    """The function, recorded once for each call and then run from its program."""

    def run(x):
        tracer = Tracer()
        with tracer.active():
            output = tracer.variable(function(x))
        tracer.program.outputs = [output]
        return replay.run(tracer.program, list(tracer.captured.values()))[0]

    return run


def _around_vmap(function, x):
    return nf.grad(lambda rows: nf.vmap(function)(rows)[1])(np.stack([x + 1, x])).numpy()[1]


def _in_a_loop(function, x):
    return modes.composed(nf.grad(lambda rows: nf.map_fn(function, rows)[1]), np.stack([x + 1, x]))[1]


def _around_function(function, x):
    fast = nf.function(function, strict=True)
    fast(shared(x + 1))
    return nf.grad(fast)(x).numpy()


GRADIENTS = {
    "eager": lambda function, x: modes.eager(nf.grad(function), x),
    "compiled": lambda function, x: modes.compiled(nf.grad(function), x),
    "batched": lambda function, x: modes.batched(nf.grad(function), x),
    "around vmap": _around_vmap,
    "around function": _around_function,
    "around a replay": lambda function, x: _around_vmap(replayed(function), x),
    "around a loop": _in_a_loop,
    "forward": lambda function, x: nf.vmap(lambda t: nf.jvp(function, (x,), (t,))[1])(np.eye(len(x))).numpy(),
}
