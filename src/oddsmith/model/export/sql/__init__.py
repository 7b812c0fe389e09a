"""The SQL form of a linear model."""
