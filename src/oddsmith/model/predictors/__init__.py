"""The stored parts that score rows, one for each kind of model."""
