"""The training rows as a network reads them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from oddsmith.core.inputs import WeightedRows
from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
from oddsmith.learners.mlp.network import Network
from oddsmith.learners.mlp.scaling import NetworkScaling
from oddsmith.learners.mlp.training import Descent
from oddsmith.model.predictors.network import NetworkInputs, NetworkPredictor
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array
from oddsmith.training.design import Design
from oddsmith.training.mlp.inputs import suits_table_inputs, table_inputs
from oddsmith.training.mlp.plans import Plan
from oddsmith.training.population import as_rates
from oddsmith.training.problem import Problem


class NetworkRows(NamedTuple):
    """All rows, through one set of features."""

    problem: Problem
    features: Features
    dense: bool  # whether the features' terms are an array, and not CSR
    inputs: NetworkInputs
    scaling: NetworkScaling
    rows: WeightedRows

    @classmethod
    def of(cls, problem: Problem, features: Features, training: Array | None = None) -> Self:
        """Given which rows are `training`, the inputs are a table's, and are chosen on those rows."""
        targets, weights = as_rates(problem.family, problem.targets, problem.weights, problem.offsets)
        rows = WeightedRows(features.explicit(problem.rows, Notes()), targets, weights / weights.mean())
        if training is None:
            inputs = NetworkInputs.learn(rows.X)
        else:
            inputs = table_inputs(features, rows.X[training], rows.weights[training])
        dense = isinstance(rows.X, np.ndarray)
        rows = rows._replace(X=inputs.of(rows.X))
        scaling = NetworkScaling.of(rows, problem.family, problem.n_outputs)
        return cls(problem, features, dense, inputs, scaling, scaling.standardised(rows))

    def outside(self, fold: int) -> WeightedRows:
        """All the rows, with a weight of 0 on the fold's own."""
        return self.rows._replace(weights=self.rows.weights * (self.problem.folds != fold))

    def begin(self, plan: Plan, n_rows: int, seed: int) -> Descent:
        network = Network.random(self.inputs.width, plan.hidden, self.scaling.scores, "relu", np.float32, seed)
        return Descent(network, plan.settings(self.problem.options.solver, self.problem.family, n_rows, seed))

    def scores(self, network: Network, held: Array) -> Array:
        """The scores of the `held` rows, in the label's units and with any offsets."""
        scaling = self.scaling
        return scaling.scale * network.scores(self.rows.X[held]) + scaling.shift + self.problem.offsets_at(held)

    def predictor(self, network: Network, factor: float, shift: Array | float) -> NetworkPredictor:
        """`factor` and `shift` calibrate the scores."""
        offsets = factor * self.scaling.shift + shift + np.zeros(self.problem.n_outputs)
        return NetworkPredictor(self.features, self.inputs, network, factor * self.scaling.scale, offsets)


def rows_by_fold(design: Design, folds: Sequence[int | None]) -> list[NetworkRows]:
    """The rows for each fold, with inputs that are learnt from the rows outside it or, for None, from all."""
    problem = design.problem
    if not suits_table_inputs(problem, design.features(None)):
        return design.for_each_fold(partial(NetworkRows.of, problem), folds)
    by_fold = zip(design.for_each_fold(lambda features: features, folds), folds, strict=True)
    return parallel_map(lambda own: NetworkRows.of(problem, own[0], problem.folds != own[1]), by_fold)
