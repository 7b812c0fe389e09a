"""A reader for each format: bytes in, a table of cells out."""
