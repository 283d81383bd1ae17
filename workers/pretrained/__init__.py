"""A frozen transformer as an expert. It needs the `pretrained` extra."""
