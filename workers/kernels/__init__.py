"""The hot loops, each in three versions: a numpy reference, numba for the CPU, and CUDA."""
