"""Predictive text: suggestions from a shared model, a starter word list and a user's profile."""
