"""The neural experts, their kernels and the worker process. Sees ids, never words."""

ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
"""A worker's environment. They run side by side, and more threads would round sums differently."""
