"""NOT, AND and XOR, among the examples and among the weights. Writes gates.png and weights.png."""

import numpy as np
from matplotlib import pyplot

from oddsmith import MLPClassifier, Perceptron, plot

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
AND, XOR = [0, 0, 0, 1], [0, 1, 1, 0]

# One hidden unit is OR and the other is AND. The output is "OR, but not AND".
by_hand = MLPClassifier.from_weights([[[1, 1], [1, 1]], [[1], [-1]]], [[-0.5, -1.5], [-0.5]], activation="threshold")
figure, (left, right) = pyplot.subplots(1, 2, figsize=(6.6, 3), layout="constrained")
plot.decision_boundaries({"AND: one unit": Perceptron().fit(X, AND)}, X, AND, [left])
plot.decision_boundaries({"XOR: a hidden layer": by_hand}, X, XOR, [right])
figure.savefig("gates.png")

with_bias = np.c_[np.ones(4), X]
figure, axes = pyplot.subplots(1, 3, figsize=(9, 3.1), layout="constrained")
plot.weight_space([[1, 0], [1, 1]], [1, 0], axes[0])
plot.weight_space(with_bias, AND, axes[1], first_weight=-1.5)
plot.weight_space(with_bias, XOR, axes[2], first_weight=-1.5)
for ax, title in zip(axes, ["NOT", "AND, where w₀ = −1.5", "XOR, where w₀ = −1.5"], strict=True):
    ax.set_title(title, loc="left", size=10, weight="bold")
figure.savefig("weights.png")
