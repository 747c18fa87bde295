"""The CPU schedule: from fused kernel IR to kernel launches. `pipeline.py` lists its passes in order."""
