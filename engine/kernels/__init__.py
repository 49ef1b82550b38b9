"""Numba kernels: flat arrays in, flat arrays out. They check no bounds, so their callers must."""
