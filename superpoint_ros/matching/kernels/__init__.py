"""Numba kernels of the matchers. They allocate nothing, and each file holds the helpers that its kernels inline."""
