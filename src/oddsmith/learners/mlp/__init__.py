"""Multilayer perceptrons."""

from oddsmith.learners.mlp.estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
