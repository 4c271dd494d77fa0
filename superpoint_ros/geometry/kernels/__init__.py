"""Numba kernels of two-view geometry. They allocate nothing."""
