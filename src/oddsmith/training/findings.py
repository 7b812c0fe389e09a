"""Learn from the training rows what explaining the model will need."""

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.matrices import Scaled
from oddsmith.model.explain.permutation import permutation_importances, ranked, sample_of
from oddsmith.model.explain.shares import column_shares
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.summary import Findings
from oddsmith.training.problem import Problem, Trained

_MOST_ROWS, _FEWEST_ROWS = 4000, 500  # to rank columns on; texts, and very wide rows, get the fewest
_MOST_PARTS = 2**23  # of those rows' scores, by column


def study(problem: Problem, trained: Trained) -> Findings:
    predictor, schema = trained.predictor, problem.schema
    _, errors, estimates = trained.inferred or (None, None, None)
    lone_text = problem.rows.shape[1] == len(schema.names("text")) == 1  # there is nothing to rank it against
    if lone_text or hasattr(predictor, "neighbors"):  # and k-NN keeps its rows, so it is ranked on demand
        return Findings(estimates=estimates)
    if not isinstance(predictor, LinearPredictor):
        return Findings(permutation_importances(predictor, schema, problem.rows, problem.weights))
    room = 0 if schema.names("text") else _MOST_PARTS // (len(predictor.features.encoders) * problem.n_outputs)
    chosen = np.sort(sample_of(len(problem.weights), int(np.clip(room, _FEWEST_ROWS, _MOST_ROWS))))
    rows, shares = problem.rows[chosen], problem.weights[chosen] / problem.weights[chosen].sum()
    if isinstance(matrix := predictor.features.encoders[0], Scaled):
        values = matrix.encode(rows, Notes())
        variances = np.maximum((values * values).T @ shares - (values.T @ shares) ** 2, 0.0)
        sizes = np.sqrt(variances * np.square(predictor.weights).mean(axis=1))
        return Findings(ranked(matrix.indices, sizes), estimates=estimates)

    parts = column_shares(predictor, rows)
    means = {column: shares @ part for column, part in parts.items()}
    sizes = np.sqrt([(shares @ np.square(part - means[column])).mean() for column, part in parts.items()])
    texts = schema.names("text")
    centres = {column: tuple(mean.tolist()) for column, mean in means.items() if column not in texts}
    return Findings(ranked(list(parts), sizes), centres, errors, estimates)
