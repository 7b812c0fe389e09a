"""Column encoders: a table in, a matrix out."""
