"""What every target needs of a program of primitives: lowering, fusion, and LLVM code for kernels."""
