"""What a model's tokens are, and how they get their ids."""
