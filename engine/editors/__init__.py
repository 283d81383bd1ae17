"""Completion in editors and other programs: a language server, and JSON lines."""
