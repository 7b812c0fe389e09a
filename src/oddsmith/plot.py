"""Plots of models and of how they learn.

Each function draws on the Matplotlib axis `ax`, or on pyplot's current one, and returns it. Those that draw side by
side take `axes` and return the figure.
"""

from oddsmith.report.effects import drift, effect, importances, pair, phrases
from oddsmith.report.geometry import decision_boundaries, decision_boundary, weight_slices, weight_space
from oddsmith.report.learning import activations, descent_paths, lines, losses, training_curves
from oddsmith.report.performance import calibration, confusion, curve, precision_recall, residuals, roc

__all__ = [
    "activations",
    "calibration",
    "confusion",
    "curve",
    "decision_boundaries",
    "decision_boundary",
    "descent_paths",
    "drift",
    "effect",
    "importances",
    "lines",
    "losses",
    "pair",
    "phrases",
    "precision_recall",
    "residuals",
    "roc",
    "training_curves",
    "weight_slices",
    "weight_space",
]
