"""From the description of a kernel to the address of its machine code."""
