"""Encoders for number, category and date columns. They need only NumPy and Polars, so scoring starts quickly."""
