"""Reverse-mode automatic differentiation over NumPy arrays."""

from oddsmith.autodiff.functions import concatenate, exp, logsumexp, primitive, relu, sigmoid, sqrt, step, tanh
from oddsmith.autodiff.gradient import grad, value_and_grad
from oddsmith.autodiff.graph import Node, log, matmul, mean, reshape, sum, transpose
from oddsmith.autodiff.losses import loss
from oddsmith.autodiff.replay import Replay, trace
from oddsmith.core.families import Logistic, Softmax, Squared
from oddsmith.core.losses import Hinge, SquaredSigmoid

__all__ = [
    "Hinge", "Logistic", "Node", "Replay", "Softmax", "Squared", "SquaredSigmoid", "concatenate", "exp", "grad", "log",
    "logsumexp", "loss", "matmul", "mean", "primitive", "relu", "reshape", "sigmoid", "sqrt", "step", "sum", "tanh",
    "trace", "transpose", "value_and_grad",
]  # fmt: skip
