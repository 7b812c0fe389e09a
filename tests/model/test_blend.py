from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.special import expit, logit, softmax
from sklearn.metrics import log_loss

import oddsmith
from oddsmith.cli.verbs import command
from oddsmith.data.notes import Notes
from oddsmith.data.options import Reading
from oddsmith.model.predictors.blend import Mixture
from oddsmith.model.response import Response
from oddsmith.training import knn
from oddsmith.training.best import Blender
from oddsmith.training.options import Options
from oddsmith.training.reading import read_problem

QUICK = {"model": "best", "hidden": (16,), "epochs": 20, "max_pairs": 0}


def problem_of(rows, **options):
    with ExitStack() as closing:
        return read_problem(pl.DataFrame(rows), Options(**options), Reading(), closing)


def patches(n_rows, seed=0):
    """Synthetic: a line in four flags, and patches in three numbers, which no sum of pairs can show."""
    random = np.random.default_rng(seed)
    x, flags = random.uniform(-1, 1, (n_rows, 3)), random.integers(2, size=(n_rows, 4))
    scores = flags.sum(axis=1) - 2 + 1.5 * np.sign(x.prod(axis=1))
    rows = pl.DataFrame(x, list("abc")).hstack(pl.DataFrame(flags))
    return rows.with_columns(label=random.random(n_rows) < expit(scores))


def test_a_mixture_averages_probabilities_or_estimates():
    first, second = np.random.default_rng(0).normal(size=(2, 5, 3))
    weights = np.array([0.3, 0.7])
    mean = 0.3 * softmax(first, axis=1) + 0.7 * softmax(second, axis=1)
    found = softmax(Mixture(weights, None, 2.0).scores([first, second]), axis=1)
    np.testing.assert_allclose(found, mean**2 / (mean**2).sum(axis=1, keepdims=True))
    first, second = first[:, :1], second[:, :1]
    assert Mixture(weights, None).scores([first, second]) == pytest.approx(
        logit(0.3 * expit(first) + 0.7 * expit(second))
    )
    counts = Mixture(weights, Response(0.0, 50.0, "poisson")).scores([first, second + 100])
    assert np.exp(counts) == pytest.approx(0.3 * np.exp(first) + 35)


@pytest.mark.parametrize("options", [{}, {"time": "x"}], ids=str)
def test_weights_follow_the_members_precisions(options):
    random = np.random.default_rng(0)
    labels = random.normal(size=8000)
    problem = problem_of({"x": np.arange(8000), "label": labels}, **options)
    held_out = [(labels + random.normal(0, spread, 8000))[:, None] for spread in (0.1, 0.2, 5)]
    assert Blender(problem, held_out).fit().weights.tolist() == [0.8, 0.2, 0.0]


def test_the_weights_that_score_a_fold_are_not_learnt_on_it():
    random = np.random.default_rng(0)
    problem = problem_of({"x": random.normal(size=500), "label": random.normal(size=500)})
    labels, lucky = problem.targets[:, None], problem.folds[:, None] == 0
    linear = labels + np.where(lucky, 10.0, 0.1)
    blender = Blender(problem, [linear, labels + ~lucky, labels + 50])
    assert blender.fit().weights[1] > 0.9
    assert blender.held_out()[lucky] == pytest.approx(linear[lucky])


def test_a_blend_beats_its_members_and_works_with_every_verb(tmp_path):
    patches(1500).write_csv(tmp_path / "rows.csv")
    options = [
        "--model",
        "best",
        "--hidden",
        "2",
        "--epochs",
        "20",
        "--max-pairs",
        "0",
        "-o",
        str(tmp_path / "blend.odds"),
    ]
    printed = CliRunner().invoke(command, ["train", str(tmp_path / "rows.csv"), *options]).output
    model, fresh = oddsmith.load(tmp_path / "blend.odds"), patches(4000, seed=1)
    *members, blend = model.summary.fit.compared
    assert [member.model for member in members] == ["linear", "mlp", "knn"] and model.gap is None
    assert sum(member.weight for member in members) == pytest.approx(1)
    assert all(f"{member.loss:.3f}"[:4] in printed and f"{member.weight:.0%}" in printed for member in members)
    assert blend.loss == pytest.approx(model.validation.log_loss)

    found = model.test(fresh)
    alone = [log_loss(fresh["label"], expit(own.scores(fresh, Notes()))) for own in model.predictor.members]
    assert found.log_loss < min(alone) and found.calibration_error < 0.04
    assert {line.column for line in model.explain().columns[:3]} == {"a", "b", "c"}
    model.report(tmp_path / "page.html", fresh[:200])
    assert "Blend of" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_line_that_is_enough_stays_alone_and_certified():
    random = np.random.default_rng(1)
    flags = random.integers(2, size=(600, 8))
    label = flags.sum(axis=1) - 4 > random.logistic(size=600)
    model = oddsmith.train(pl.DataFrame(flags).with_columns(label=label), **QUICK)
    assert [own.weight for own in model.summary.fit.compared] == [1, 0, 0] and model.gap <= 1e-6


def test_neighbours_pool_counts_by_their_exposures():
    random = np.random.default_rng(0)
    years, kind = random.uniform(0.1, 3, 600), np.arange(600) % 2
    counts = random.poisson(years * (1 + 4 * kind))
    problem = problem_of({"kind": kind, "years": years, "label": counts}, exposure="years", model="best", k=240)
    trained = knn.train(problem)
    rates = [counts[kind == own].sum() / years[kind == own].sum() for own in (0, 1)]
    scores = trained.predictor.scores(pl.DataFrame({"kind": [0.0, 1.0]}), Notes())
    assert np.exp(scores[:, 0]) == pytest.approx(rates, rel=0.03)
    assert np.exp(trained.held_out).sum() == pytest.approx(counts.sum(), rel=0.03)


@pytest.mark.parametrize("options", [{"plain": True}, {"C": np.inf}], ids=str)
def test_plain_options_go_to_the_linear_model_alone(options):
    rows = patches(300)
    model, usual = oddsmith.train(rows, **QUICK, **options), oddsmith.train(rows, **QUICK)
    linear, *others = (own.loss for own in model.summary.fit.compared[:3])
    assert linear == pytest.approx(oddsmith.train(rows, **options).validation.log_loss)
    assert others == [own.loss for own in usual.summary.fit.compared[1:3]]
    assert any(option.startswith(("--plain", "--C inf")) for option in model.summary.options)
