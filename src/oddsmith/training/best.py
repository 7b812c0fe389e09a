"""`--model best`: the simplest model that is about as good as any."""

import time
from dataclasses import replace
from importlib import import_module

import numpy as np

from oddsmith.model.summary import Candidate
from oddsmith.support import progress
from oddsmith.support.types import Array
from oddsmith.training.problem import Problem, Trained
from oddsmith.training.train import TRAINERS

SIMPLEST_FIRST = ("linear", "mlp", "knn")  # k-NN is last because it grows with the data, and carries it along


def train(problem: Problem) -> Trained:
    if np.count_nonzero(problem.folds == 0) < 2:
        linear, _ = _timed("linear", problem)
        return replace(linear, notes=(*linear.notes, "There are too few rows to compare models, so it is linear."))
    runs = {"linear": _timed("linear", problem)}
    problem = runs["linear"][0].problem
    rivals = SIMPLEST_FIRST[1:] if problem.classes or problem.family.is_quadratic else ("mlp",)  # k-NN has no link
    runs |= {name: _timed(name, problem) for name in rivals}
    shared = ~np.any([np.isnan(trained.held_out[:, 0]) for trained, _ in runs.values()], axis=0)
    candidates = tuple(_judge(problem, shared, name, *run) for name, run in runs.items())
    kept, reason = choose(candidates)
    trained = runs[kept.model][0]
    return replace(trained, tuned=True, fit=replace(trained.fit, compared=candidates), notes=(reason, *trained.notes))


def choose(candidates: tuple[Candidate, ...]) -> tuple[Candidate, str]:
    """The first whose loss is within one standard error of the lowest, and a sentence that says why."""
    lowest = min(candidates, key=lambda candidate: candidate.loss)
    kept = next(candidate for candidate in candidates if candidate.loss <= lowest.loss + lowest.std_error)
    if kept is lowest:
        return kept, f"Kept {kept.model}, which has the lowest validation loss."
    return kept, f"Kept {kept.model}: it is simpler than {lowest.model}, and within one standard error of it."


def _timed(name: str, problem: Problem) -> tuple[Trained, float]:
    start = time.perf_counter()
    with progress.stage(name):
        trained = import_module(TRAINERS[name]).train(problem)
    return trained, time.perf_counter() - start


def _judge(problem: Problem, rows: Array, name: str, trained: Trained, seconds: float) -> Candidate:
    outcomes = problem.outcomes(rows, trained.held_out[rows])
    sample = outcomes.sample()
    accuracy = sample.mean(outcomes.predicted == outcomes.targets) if problem.classes else None
    return Candidate(name, sample.mean(outcomes.losses), sample.std_error(outcomes.losses), accuracy, seconds)
