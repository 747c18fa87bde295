"""Everything that needs TensorFlow itself. Importing this fills the table of lowerings."""

import functools

from ndflow.tensorflow import linalg, placement, private, reductions, sorting, special, structural  # noqa: F401
from ndflow.tensorflow.calling import call
from ndflow.tensorflow.cluster import connect
from ndflow.tensorflow.conversion import array_from, tensor_from, watchable
from ndflow.tensorflow.draws import in_present_graph
from ndflow.tensorflow.execution import TENSORFLOW
from ndflow.tensorflow.wrapping import wrap

__all__ = ["array_from", "call", "connect", "in_present_graph", "listed", "tensor_from", "watchable", "wrap"]

listed = functools.partial(placement.listed, TENSORFLOW)

# Under tf.function, AutoGraph would rewrite ndflow's own source, as it does any unknown module's.
private.autograph_config.CONVERSION_RULES += (private.DoNotConvert("ndflow"),)
