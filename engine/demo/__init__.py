"""The page to type in, and its server."""
