"""Automatic differentiation of a structured program. The entry points are in `passes` and `jacobians`."""
