"""Scoring whole sentences by KenLM's conventions."""
