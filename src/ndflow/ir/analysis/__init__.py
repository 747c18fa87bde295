"""Analyses of a structured program. None changes it."""
