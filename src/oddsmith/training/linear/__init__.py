"""The default model: a linear one over curves, levels, pairs and n-grams, tuned by validation."""
