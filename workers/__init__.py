"""The neural experts, their kernels and the worker process. Sees ids, never words."""
