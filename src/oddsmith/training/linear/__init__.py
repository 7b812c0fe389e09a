"""The default model: a linear one over curves, levels, pairs and n-grams, tuned by validation.

Predicting imports this package, so nothing is imported here.
"""
