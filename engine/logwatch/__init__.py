"""Watching logs: records, automatic masks, and reports of what is new."""
