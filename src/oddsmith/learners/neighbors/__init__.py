"""Exact nearest neighbours."""

from oddsmith.learners.neighbors.estimators import KNeighborsClassifier, KNeighborsRegressor

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor"]
