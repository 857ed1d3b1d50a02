"""The grid, neighbour search and LOF as numba kernels: arrays in, arrays out."""
