"""What a Predictor knows of each language before it has learnt anything."""
