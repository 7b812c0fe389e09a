"""A matrix as a row of dense and sparse blocks, and its products."""
