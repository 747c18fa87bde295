"""JAX's gradient of the weighted sum that the other tests take with ndflow."""

import jax
import jax.numpy as jnp
import numpy as np

#: Tests want answers soon, more than fast code.
QUICKLY = {"xla_backend_optimization_level": 0}


def jit(function):
    return jax.jit(function, compiler_options=QUICKLY)


def with_gradients(function):
    """The results, and the gradient in each inexact argument, by ndflow's convention for complex ones."""

    def both(*arrays):
        def total(*given):
            results = jax.tree.leaves(function(*given))
            inexact = [jnp.ravel(y) for y in results if y.dtype.kind in "fc"]
            terms = [jnp.real(y * (0.6 - 0.8j)) @ np.cos(np.arange(y.size)) for y in inexact]
            return sum(terms, jnp.zeros(())), results

        floats = tuple(at for at, x in enumerate(arrays) if x.dtype.kind in "fc")
        if not floats:
            return total(*arrays)[1], []
        gradients, results = jax.grad(total, floats, has_aux=True)(*arrays)
        return results, list(map(jnp.conj, gradients))

    return both
