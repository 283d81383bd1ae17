"""The scoring loop, from tokens to mixed scores."""
