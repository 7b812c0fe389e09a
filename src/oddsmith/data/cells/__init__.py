"""Cells as numbers, dates and words."""
