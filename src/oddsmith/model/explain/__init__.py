"""Explaining a model, and what training sets aside for it.

Loading a model imports this package, so nothing is imported here.
"""
