"""The trainers by name. Each is imported on first use, so a run loads only the kernels that it needs."""

from importlib import import_module

from oddsmith.training.problem import Problem, Trained

_MODULES = {  # each has `train(problem) -> Trained`
    "linear": "oddsmith.training.linear.trainer",
    "descent": "oddsmith.training.descent",
    "perceptron": "oddsmith.training.descent",
    "mlp": "oddsmith.training.mlp.trainer",
    "knn": "oddsmith.training.knn",
    "best": "oddsmith.training.best",
    "tags": "oddsmith.training.tags.trainer",
}


def run_trainer(name: str, problem: Problem) -> Trained:
    return import_module(_MODULES[name]).train(problem)
