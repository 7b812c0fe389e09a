import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import oddsmith
import oddsmith.plot
from oddsmith import plot
from oddsmith.analysis.evaluation.metrics import Outcomes, evaluate
from oddsmith.analysis.explanation import EffectCurve
from oddsmith.report import formats

matplotlib.use("agg")

GATES = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]])


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    return X, X @ [2, -1] + 0.5 + random.logistic(size=300) > 0


def drawn(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def feasible_area(ax):
    corners = [patch.get_xy().T for patch in ax.patches if patch.get_label() == "feasible"]
    return sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in corners)


@pytest.mark.parametrize(
    ("X", "y", "first_weight", "area"),
    [
        ([[1, 0], [1, 1]], [1, 0], None, 2),
        (GATES, [0, 0, 0, 1], -1.5, 1.125),
        (GATES, [0, 0, 0, 1], 0.5, 0),
        (GATES, [0, 1, 1, 1], 0.0, 0),  # (0, 0) would score 0, which is positive
        *((GATES, [0, 1, 1, 0], weight, 0) for weight in (-1.0, 0.0, 1.0)),
    ],
)
def test_the_feasible_region_of_a_gate(ax, X, y, first_weight, area):
    assert feasible_area(plot.weight_space(X, y, ax, first_weight=first_weight)) == pytest.approx(area)


def test_slices_go_side_by_side():
    figure = plot.weight_slices(GATES, [0, 0, 0, 1], Figure().subplots(1, 3))
    assert [feasible_area(ax) for ax in figure.axes] == pytest.approx([0.5, 0, 0])


@pytest.mark.filterwarnings("error")
def test_a_linear_boundary_is_where_the_score_is_zero_and_its_arrow_is_the_weights(ax, rows):
    X, y = pd.DataFrame(rows[0], columns=["$a$ ^", "_b"]), rows[1]
    model = oddsmith.LogisticRegression().fit(X, y)
    plot.decision_boundary(model, X, y, ax).figure.savefig(io.BytesIO(), format="svg")
    (weights,), (arrow,) = model.coef_, ax.texts
    boundary = next(part for part in ax.collections if getattr(part, "filled", True) is False).get_paths()[0].vertices
    assert np.abs(boundary @ weights + model.intercept_).max() < 0.05
    direction = np.subtract(arrow.xyann, arrow.xy)
    assert direction / np.linalg.norm(direction) == pytest.approx(weights / np.linalg.norm(weights))
    assert (ax.get_xlabel(), ax.xaxis.label.get_parse_math()) == ("$a$ ^", False)


def test_losses_and_activations_are_their_formulas(ax):
    score, loss = drawn(plot.losses(ax=ax))["log_loss"].T
    assert loss == pytest.approx(np.log1p(np.exp(-score)))
    assert drawn(ax)["hinge"][:, 1] == pytest.approx(np.maximum(1 - score, 0))
    assert drawn(plot.activations(ax=ax))["tanh"][:, 1] == pytest.approx(np.tanh(score), abs=1e-12)


def test_descent_paths_lead_to_the_optimum(ax, rows):
    best = oddsmith.LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-12).fit(*rows).coef_[0]
    paths = drawn(plot.descent_paths(*rows, ax, rate=1, steps=300))
    assert paths["batch"][-1] == pytest.approx(best, abs=1e-3)
    assert paths["momentum"][-1] == pytest.approx(best, abs=1e-3)
    assert 0.1 < np.abs(paths["stochastic"][-100:] - best).mean() < 3


def test_a_diverging_run_does_not_flatten_the_others(ax):
    assert plot.training_curves({0.1: [1, 0.5, 0.4], 9: [1, 1e9, np.nan]}, ax).get_ylim()[1] < 2


def test_the_roc_curve_has_the_area_of_the_predictions(ax, rows):
    table = {"a": rows[0][:, 0], "b": rows[0][:, 1], "label": rows[1]}
    model = oddsmith.train(table)
    x, y = max(drawn(plot.roc(model.test(table), ax)).values(), key=len).T
    assert np.trapezoid(y, x) == pytest.approx(roc_auc_score(rows[1], model.predict_proba(table)[:, 1]), abs=1e-3)
    plot.confusion(model.validation, model.classes, table_ax := Figure().add_subplot())
    assert [float(text.get_text()) for text in table_ax.texts] == model.validation.confusion.ravel().tolist()


def test_the_residual_bands_are_the_quantiles_of_the_noise(ax):
    random = np.random.default_rng(0)
    predicted = random.uniform(1, 2, 30_000)
    outcomes = predicted + 0.5 + predicted * random.normal(size=30_000)
    rates = np.array([2.0])
    evaluation = evaluate(Outcomes.of(predicted[:, None], outcomes, np.ones(30_000), rates), rates)
    bins = evaluation.reliability
    assert bins.residuals == pytest.approx(0.5 + np.outer(bins.predicted, [-1.645, -0.674, 0, 0.674, 1.645]), abs=0.25)
    plot.residuals(evaluation, ax)
    assert ax.lines[1].get_ydata() == pytest.approx(0.5, abs=0.15)
    assert ax.collections[1].get_paths()[0].vertices[:, 1].max() == bins.residuals.max()


def test_a_category_shows_its_strongest_levels_however_rare(ax):
    effects = np.r_[np.linspace(-0.1, 0.1, 38), 3, -3][:, None]
    curve = EffectCurve("shop", "category", tuple(f"s{k}" for k in range(40)), np.arange(40.0, 0, -1), effects, None)
    names = [label.get_text() for label in plot.effect(curve, ax=ax).get_yticklabels()]
    assert (len(names), names[0], names[-1]) == (12, "s38", "s39")
    assert {"s0", "s1", "s2", "s3"} <= set(names)


def test_a_column_of_0_and_1_is_two_dots(ax, rows):
    model = oddsmith.train({"flag": (rows[0][:, 0] > 0).astype(int), "label": rows[1]})
    plot.effect(model.explain().effects[0], ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0", "1"]
    assert ax.lines[-1].get_linestyle() == "None"


def test_factors_are_drawn_at_their_logarithms(ax):
    curve = EffectCurve("age", "number", np.arange(3.0), np.ones(3), np.array([[-0.8], [0], [0.9]]), None)
    plot.effect(curve, ax=ax, as_factors=True)
    factors = [float(label.get_text()[1:]) for label in ax.get_yticklabels()]
    assert {0.5, 1, 2} <= set(factors)
    assert np.exp(ax.get_yticks()) == pytest.approx(factors)


def test_mistakes_are_explained(ax):
    with pytest.raises(oddsmith.DataError, match="two features, but X has 3"):
        plot.decision_boundary(None, GATES, [0, 0, 0, 1], ax)
    with pytest.raises(oddsmith.DataError, match="first_weight"):
        plot.weight_space(GATES, [0, 0, 0, 1], ax)
    with pytest.raises(oddsmith.OptionError, match="Choose from"):
        plot.losses(["cubic"], ax)


@pytest.mark.parametrize(
    ("value", "shown"),
    [(2020, "2020"), (-25_000, "−25k"), (1.5e6, "1.5M"), (1_700_000_020, "1,700,000,020"), (-0.0, "0")],
)
def test_ticks(value, shown):
    assert formats.tick(value) == shown
