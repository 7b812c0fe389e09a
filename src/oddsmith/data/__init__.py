"""Readers: a file in, a table out."""
