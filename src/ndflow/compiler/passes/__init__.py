"""Passes from statements to better statements. `compiler/pipeline.py` lists them in order."""
