"""Programs and harnesses that compare ndflow with NumPy and its peers."""
