"""Train an ensemble of networks where that is affordable, and otherwise one."""

from oddsmith.training.design import Design
from oddsmith.training.family import with_best_family
from oddsmith.training.mlp.ensemble import train_ensemble
from oddsmith.training.mlp.inputs import most_ramps, suits_table_inputs
from oddsmith.training.mlp.plans import ensemble_plan
from oddsmith.training.mlp.single import train_single
from oddsmith.training.problem import Problem, Trained


def train(problem: Problem) -> Trained:
    """An ensemble needs several folds, so that each row trains some of its networks."""
    problem = with_best_family(problem)
    design, n_folds = Design.of_lines(problem, compress=True), int(problem.folds.max()) + 1
    features = design.features(None)
    if n_folds > 1 and suits_table_inputs(problem, features):
        shape = len(problem.targets), features.n_terms + most_ramps(features)
        if plan := ensemble_plan(shape, len(problem.classes), n_folds, problem.options):
            return train_ensemble(design, plan)
    return train_single(design)
