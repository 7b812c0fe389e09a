"""Training from a table, the trained model and its file."""
