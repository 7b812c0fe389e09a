"""A source in, typed rows out: `formats` reads bytes, `cells` parses a column, and `schema` decides its kind."""
