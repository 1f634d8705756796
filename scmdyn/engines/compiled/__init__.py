"""The compiled engine: numba kernels, with threads over draws."""
