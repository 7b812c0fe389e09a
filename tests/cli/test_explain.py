import json
import shlex

import numpy as np
import polars as pl
import pytest

import oddsmith

# term: (estimate, standard error), as recomputed to convergence from each published data set
ADMISSIONS = {
    "intercept": (-3.989979073, 1.139950962),
    "gre": (0.002264425786, 0.001093997658),
    "gpa": (0.8040375493, 0.3318193046),
    "rank=2": (-0.675442928, 0.3164896633),
    "rank=3": (-1.340203916, 0.3453064234),
    "rank=4": (-1.551463677, 0.4178316375),
}
HEART = {
    "intercept": (-4.12959973, 0.9641871825),
    "sbp": (0.005760676691, 0.005632669785),
    "tobacco": (0.07952563069, 0.02621530255),
    "ldl": (0.184779334, 0.05741239206),
    "famhist=Present": (0.9391854892, 0.2248737124),
    "obesity": (-0.03454343376, 0.02910577325),
    "alcohol": (0.0006065017264, 0.00445505704),
    "age": (0.04254120986, 0.01017534872),
}
BALANCE = {"intercept": (-10.65133062, 0.3611687253), "balance": (0.005498916935, 0.0002203762372)}
DEFAULT = {
    "intercept": (-10.86904521, 0.4922726497),
    "balance": (0.005736505266, 0.0002319044257),
    "income": (3.033450119e-6, 8.202765619e-6),
    "student=Yes": (-0.6467758082, 0.2362569264),
}
ENDOMETRIAL = {
    "intercept": (3.774559714, 1.488691663, 1.0825371, 7.20928050),
    "NV": (2.929273353, 1.550763729, 0.6097244, 7.85463171),
    "PI": (-0.03475175987, 0.03957814735, -0.1244587, 0.04045547),
    "EH": (-2.604163925, 0.7760176425, -4.3651832, -1.23272106),
}


@pytest.fixture
def published(public_data):
    return lambda name: shlex.quote(str(public_data / "reference-logit" / name))


@pytest.mark.parametrize(
    ("name", "options", "table", "fit"),
    [
        (
            "binary.csv",
            "--label admit --category rank",
            ADMISSIONS,
            {"null_deviance": 499.98, "deviance": 458.52, "aic": 470.52},
        ),
        (
            "SAheart.data",
            "--label chd --drop row.names --drop adiposity --drop typea",
            HEART,
            {"null_deviance": 596.11, "deviance": 483.17, "aic": 499.17},
        ),
        ("Default.csv", "--label default --drop student --drop income", BALANCE, {}),
        ("Default.csv", "--label default", DEFAULT, {"log_likelihood": -785.77, "deviance": 1571.54, "aic": 1579.54}),
    ],
    ids=["admissions", "heart", "balance", "default"],
)
def test_published_tables(shell, published, name, options, table, fit):
    shell(f"train {published(name)} {options} --plain --C inf -o m.odds")
    found = shell.json("explain m.odds")
    assert {term["term"]: (term["weight"], term["std_error"]) for term in found["terms"]} == {
        term: pytest.approx(values, rel=1e-6) for term, values in table.items()
    }
    assert {key: round(found[key], 2) for key in fit} == fit
    assert all(0 <= term["p_value"] <= 1 for term in found["terms"])


def test_separation_is_named_and_firth_gives_the_published_intervals(shell, published):
    train = f"train {published('endometrial.csv')} --label HG --plain -o m.odds"
    message = shell.refusal(f"{train} --C inf")
    assert "'NV'" in message and "--firth" in message and "PI" not in message
    shell(f"{train} --firth")
    terms = {term["term"]: term for term in shell.json("explain m.odds")["terms"]}
    for name, (weight, error, *interval) in ENDOMETRIAL.items():
        assert (terms[name]["weight"], terms[name]["std_error"]) == pytest.approx((weight, error), rel=1e-6)
        assert [terms[name]["low"], terms[name]["high"]] == pytest.approx(interval, abs=1e-4 * error)


def test_collinear_columns_are_named_and_get_no_standard_error(shell):
    pl.read_csv("customers.csv").with_columns(months=12 * pl.col("seats") + 1).write_csv("twice.csv")
    shell("train twice.csv --label churned --plain --C inf -o m.odds")
    found = shell.json("explain m.odds")
    assert [term["term"] for term in found["terms"] if "std_error" not in term] == ["intercept", "seats", "months"]
    assert "'seats', 'months' are not unique" in shell("explain m.odds").stderr


def test_a_penalised_model_has_labelled_intervals_and_no_p_values(shell):
    terms = shell.json("explain churn.odds")["terms"]
    assert all(term["low"] < term["weight"] < term["high"] and "p_value" not in term for term in terms)
    assert all(term["odds_ratio"] == pytest.approx(np.exp(term["weight"])) for term in terms)
    brief, whole = shell("explain churn.odds").stdout, shell("explain churn.odds --all").stdout
    assert "Laplace" in brief and "odds ratio" in brief
    assert all(term["term"] in whole for term in terms)


def test_each_rows_reasons_sum_to_its_log_odds(shell):
    rows = shell.json("explain churn.odds new-customers.csv")["rows"]
    chances = [row["p_yes"] for row in shell.json("predict churn.odds new-customers.csv")["predictions"]]
    totals = np.array([row["base"] + sum(reason["contribution"] for reason in row["reasons"]) for row in rows])
    assert 1 / (1 + np.exp(-totals)) == pytest.approx(chances, rel=1e-12)
    assert len(shell("explain churn.odds new-customers.csv").stdout.splitlines()) == len(rows) + 2


def as_json(value):
    if hasattr(value, "_asdict"):
        return {name: as_json(part) for name, part in value._asdict().items()}
    return [as_json(item) for item in value] if isinstance(value, tuple) else value


@pytest.mark.parametrize("options", ["--label churned", "--label plan", "--label bill", "--label plan --model knn"])
def test_rows_read_the_same_in_json_text_and_python_over_many_batches(shell, options, monkeypatch):
    awkward = pl.Series(['"value":null,"word":', ',"word":null', "é\x9b\x7f😀", None] * 75)
    rows = pl.read_csv("customers.csv", n_rows=300).with_columns(
        pl.read_csv("reviews.csv", n_rows=300)["review"].scatter(0, ""), region=awkward
    )
    rows.write_csv("mixed.csv")
    shell(f"train mixed.csv {options} -o m.odds")
    whole = oddsmith.load("m.odds").explain("mixed.csv")
    monkeypatch.setattr("oddsmith.model.model._MOST_EXPLAINED", 70)
    printed = shell("explain m.odds mixed.csv --json").stdout
    in_batches = oddsmith.load("m.odds").explain("mixed.csv")
    assert printed.isascii() and "\x7f" not in printed
    assert json.loads(printed)["rows"] == [as_json(row) for row in in_batches]
    assert [row.row for row in in_batches] == list(range(1, 301))
    assert [str(row[-1][0][0]) for row in in_batches[::-7]] == [str(row[-1][0][0]) for row in whole[::-7]]
    _, _, *lines = shell("explain m.odds mixed.csv").stdout.splitlines()
    assert len(lines) == (300 * len(whole[0].neighbors) if "knn" in options else 300)
    assert "280 more rows" in repr(whole)


def test_a_rows_line_gives_its_strongest_reasons_and_the_sum_of_the_rest(shell):
    rows = oddsmith.load("churn.odds").explain("new-customers.csv")
    for row, line in zip(rows, shell("explain churn.odds new-customers.csv").stdout.splitlines()[2:], strict=True):
        number, prediction, score, base, listed = line.split(maxsplit=4)
        subjects, sizes = zip(*(reason.rsplit(" ", 1) for reason in listed.split(", ")), strict=True)
        parts = [reason.contribution for reason in row.reasons]
        assert parts == sorted(parts, key=abs, reverse=True)
        assert (int(number), prediction) == row[:2]
        assert [float(score), float(base)] == [float(f"{figure:.4g}") for figure in (row.score, row.base)]
        assert list(map(float, sizes)) == pytest.approx([*parts[:4], sum(parts[4:])], rel=5e-3)
        values = ("(missing)" if value is None else str(value).removesuffix(".0") for _, value, _ in row.reasons)
        assert subjects == (*(f"{reason.term}={next(values)}" for reason in row.reasons[:4]), "the rest")


def test_control_codes_in_the_data_are_shown_not_obeyed(shell):
    pl.DataFrame({"c\x1b[2J": ["a\x1b]0;x\x07", "b"] * 20, "y": [0, 1, 0, 1, 1] * 8}).write_csv("odd.csv")
    shell("train odd.csv --label y -o m.odds")
    for command in ("explain m.odds", "explain m.odds odd.csv"):
        shown = shell(command).stdout
        assert r"c\x1b[2J" in shown and "\x1b" not in shown and "\x07" not in shown


@pytest.mark.parametrize("model", ["linear", "knn"])
def test_a_columns_name_is_never_taken_for_a_pattern(shell, model):
    pl.read_csv("customers.csv", n_rows=200).rename({"age": "^a.*", "plan": "^p$", "joined": "*"}).write_csv("odd.csv")
    train = f"train odd.csv --label churned --model {model} -o m.odds"
    assert "'^p$' for a pattern" in shell.refusal(train)
    shell(f"{train} --drop ^p$")
    assert all(f"{name}=" in shell("explain m.odds odd.csv --all").stdout for name in ("^a.*", ", *"))
    shell("explain m.odds odd.csv --json")
    shell("report m.odds odd.csv")
