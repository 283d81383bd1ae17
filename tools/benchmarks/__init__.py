"""The parts of `tools.bench` and `tools.reproduce`, and the peers that they run."""
