"""The neural experts that learn as they read."""
