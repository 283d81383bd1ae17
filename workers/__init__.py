"""The worker process and its experts. They see ids, and words only if they ask for text."""

ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
"""Limits a worker to one thread. Workers run side by side, and threads would change rounding."""
