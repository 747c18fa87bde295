"""Derivatives: the tape, the backward pass and the functional forms."""
