"""A function that cannot be compiled whole: its Python runs, and calls the parts that can be."""
