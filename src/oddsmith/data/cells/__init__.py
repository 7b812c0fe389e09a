"""Cells as numbers, times, dates and words."""
