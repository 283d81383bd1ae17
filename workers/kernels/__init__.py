"""The hot loops, three times over: a numpy reference, numba for the CPU, and CUDA."""
