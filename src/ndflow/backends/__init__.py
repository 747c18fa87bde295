"""Where programs run: `cpu` is ndflow's own runtime, and `functional` serves JAX and TensorFlow."""
