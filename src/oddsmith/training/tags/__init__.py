"""Train a model of tags: one vocabulary, a certified fit for each tag, and thresholds from held-out rows."""
