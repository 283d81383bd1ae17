"""Helpers that the tools share."""
