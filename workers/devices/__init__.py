"""The CPU and the GPU behind one interface."""
