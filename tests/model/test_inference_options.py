"""Baselines, the positive class and the kinds of standard error, against statsmodels on synthetic rows."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import oddsmith
from oddsmith import OptionError, SeparationError


@pytest.fixture(scope="module")
def visits():
    random = np.random.default_rng(0)
    clinic, x, plan = random.integers(30, size=600), random.normal(size=600), random.choice(["?", "basic", "gold"], 600)
    score = x + 0.5 * (plan == "gold") + random.normal(size=30)[clinic]
    left, bill = (
        np.where(random.random(600) < expit(score), "left", "stayed"),
        score + random.normal(size=600) * (1 + x**2),
    )
    return pd.DataFrame(
        {"clinic": clinic, "x": x, "plan": plan, "w": random.uniform(0.5, 2, 600), "left": left, "bill": bill}
    )


def explained(rows, label, *columns, **options):
    return oddsmith.train(rows[[label, "x", "plan", *columns]], label, C=math.inf, **options).explain()


def assert_same_table(explanation, peer):
    order = [0, 3, 2, 1]  # a formula puts its categories first, and sorts `?` first among their levels
    assert [term.weight for term in explanation.terms] == pytest.approx(peer.params.iloc[order].tolist(), rel=1e-6)
    assert [term.std_error for term in explanation.terms] == pytest.approx(peer.bse.iloc[order].tolist(), rel=1e-6)


PLAN = "C(plan, Treatment('gold'))"


def test_errors_are_clustered_by_the_group_for_the_class_and_baseline_named(visits):
    ours = explained(visits, "left", "clinic", group="clinic", positive="left", baseline={"Plan": "gold"})
    model = smf.logit(f"gone ~ x + {PLAN}", visits.assign(gone=(visits.left == "left") * 1))
    assert_same_table(ours, model.fit(disp=0, cov_type="cluster", cov_kwds={"groups": visits.clinic}))
    assert (ours.outputs, ours.baselines, ours.notes) == (("left",), {"plan": "gold"}, ())
    assert "clustered" in str(ours)


def test_errors_may_be_robust_or_classical(visits):
    model = smf.ols(f"bill ~ x + {PLAN}", visits)
    assert_same_table(explained(visits, "bill", baseline="plan=gold", errors="robust"), model.fit(cov_type="HC1"))
    classical = explained(visits, "bill", "clinic", group="clinic", baseline="plan=gold", errors="classical")
    assert_same_table(classical, model.fit())


def test_weights_that_are_not_whole_get_robust_errors(visits):
    peer = smf.wls(f"bill ~ x + {PLAN}", visits, weights=visits.w).fit(cov_type="HC1")
    assert_same_table(explained(visits, "bill", "w", weight="w", baseline="plan=gold"), peer)


def test_a_missing_mark_is_never_the_default_baseline(visits):
    assert explained(visits, "bill").baselines == {"plan": "basic"}


@pytest.mark.parametrize("kind", ["pandas", "polars", "from disk"])
def test_a_frames_own_order_of_levels_is_honoured(visits, kind, tmp_path):
    plans, classes = ["unused", "gold", "basic", "?"], ["stayed", "left"]
    rows = visits.assign(plan=pd.Categorical(visits.plan, plans), left=pd.Categorical(visits.left, classes))
    rows = rows[["x", "plan", "left"]]
    if kind != "pandas":
        rows = pl.DataFrame(rows.astype({"plan": str, "left": str}).to_dict("list"))
        rows = rows.cast({"plan": pl.Enum(plans), "left": pl.Enum(classes)})
    if kind == "from disk":
        pl.concat([rows] * 20).write_parquet(rows := tmp_path / "rows.parquet")
    model = oddsmith.train(rows, "left", C=math.inf, memory="1MB" if kind == "from disk" else None)
    assert (model.explain().baselines, model.classes.tolist()) == ({"plan": "gold"}, classes)


def test_the_positive_class_changes_no_prediction(visits):
    rows = visits[["x"]].assign(label=visits.left == "left")
    usual, turned = oddsmith.train(rows, C=1), oddsmith.train(rows, C=1, positive=False)
    assert turned.classes.tolist() == [True, False]
    assert turned.predict_proba(rows)[:, ::-1] == pytest.approx(usual.predict_proba(rows), abs=1e-3)
    assert turned.predict(rows).tolist() == usual.predict(rows).tolist()


def test_a_few_separated_rows_are_counted(visits):
    rows = visits.copy()
    rows.loc[:2, ["plan", "left"]] = "trial", "left"
    with pytest.raises(SeparationError, match=r"(?s)'plan=trial', in 3 rows.*remove those rows"):
        explained(rows, "left")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"increasing": "z"}, "--increasing.*'z'"),
        ({"increasing": "x", "decreasing": "X"}, "both --increasing and --decreasing"),
        ({"decreasing": "plan"}, "for a number or a date, but column 'plan' is a category"),
        ({"increasing": "x", "label": "clinic", "task": "classify"}, "30 classes"),
        ({"increasing": "x", "model": "mlp"}, "does not go with"),
        ({"pair": ("x", "x")}, "twice"),
        ({"pair": [("x", "z")]}, "--pair.*'z'"),
        ({"pair": ["x"]}, "pairs of columns"),
        ({"baseline": "plan=silver", "C": "inf"}, "no level 'silver'.*'basic'"),
        ({"baseline": "x=1", "C": "inf"}, "for a category"),
        ({"baseline": "plan=gold"}, "Add --C inf"),
        ({"positive": "gone"}, "no class 'gone'"),
        ({"positive": "3", "label": "clinic", "task": "classify"}, "two classes"),
        ({"errors": "robust"}, "no penalty"),
        ({"errors": "cluster", "C": "inf"}, "--group"),
    ],
    ids=str,
)
def test_a_wrong_name_or_use_is_refused(visits, options, message):
    with pytest.raises(OptionError, match=message):
        oddsmith.train(visits[["x", "plan", "left", "clinic"]], **{"label": "left"} | options)


def test_the_manuals_formula_and_command_give_the_same_table():
    rows = pd.read_csv(Path(__file__).parents[2] / "examples/customers.csv")
    formula = smf.logit(
        "churned ~ seats * bill + C(plan, Treatment('monthly'))", rows.assign(churned=(rows.churned == "yes") * 1)
    )
    peer = formula.fit(disp=0, cov_type="cluster", cov_kwds={"groups": pd.factorize(rows.region)[0]})
    options = {"pair": ("seats", "bill"), "baseline": "plan=monthly", "group": "region", "plain": True, "C": math.inf}
    terms = oddsmith.train(rows[["churned", "seats", "bill", "plan", "region"]], "churned", **options).explain().terms
    ours, theirs = (
        sorted((term.weight, term.std_error) for term in terms),
        sorted(zip(peer.params, peer.bse, strict=True)),
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
