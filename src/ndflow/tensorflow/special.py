"""The ufuncs of `scipy.special` that TensorFlow has too. The others are callbacks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ndflow.backends.functional.protocol import NoLowering
from ndflow.tensorflow import shapes
from ndflow.tensorflow.table import Lowering, lowerings

_FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: getattr(tf.math, name) for name in ("erf", "erfc", "erfinv", "ndtri", "xlogy", "xlog1py")},
    **{name: getattr(tf.math.special, f"bessel_{name}") for name in ("i0", "i1", "j0", "j1")},
    "ndtr": lambda x: 0.5 * tf.math.erfc(x * -math.sqrt(0.5)),
    "expit": tf.sigmoid,
    "log_expit": tf.math.log_sigmoid,
    "logit": lambda x: tf.math.log(x / (1 - x)),
    "gammaln": tf.math.lgamma,
    "psi": tf.math.digamma,
}


def _apply(formula: Callable[..., Any], *tensors: Any) -> Any:
    if any(x.dtype not in (tf.float32, tf.float64) for x in tensors):
        raise NoLowering
    return shapes.pointwise(formula, *tensors)


for _name, _formula in _FORMULAS.items():
    lowerings[f"ufunc {_name}"] = Lowering(functools.partial(_apply, _formula), lambda *operands: False)
