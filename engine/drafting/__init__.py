"""Drafts a large model's next tokens, for speculative decoding."""
