"""Predictive text: a shared model, a starter and a typist's own profile, made into suggestions."""
