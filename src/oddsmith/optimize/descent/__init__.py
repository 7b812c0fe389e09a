"""Gradient descent on a linear model, from the full batch to single rows, and the perceptron's epochs."""
