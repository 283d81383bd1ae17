"""User interfaces over the `Predictor`."""
