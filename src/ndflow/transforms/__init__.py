"""Derivatives, batching, control flow and custom operations."""
