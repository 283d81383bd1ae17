"""Training in several passes over a text."""
