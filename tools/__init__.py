"""Benchmarks and other measurements. Run one from the checkout, as `python -m tools.NAME`."""
