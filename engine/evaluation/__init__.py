"""Replaying a text and reporting its scores."""
