import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import oddsmith
from oddsmith.cli import verbs
from oddsmith.model.reporting import gather

SCRIPT, DOLLARS, CHINESE, QUOTES = "<script>alert(1)</script>", "$5 to $\\x{", "好吃的面条", '_it\'s "so" & </svg>'


class Page(HTMLParser):
    """The text outside and inside plots, and every tag."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.prose, self.plotted, self.depth = [], [], [], 0
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join("".join(self.prose).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.depth += tag == "svg"

    def handle_endtag(self, tag):
        self.depth -= tag == "svg"

    def handle_data(self, data):
        (self.plotted if self.depth else self.prose).append(data)

    def ids(self, tag):
        return [attributes["id"] for name, attributes in self.tags if name == tag and "id" in attributes]


@pytest.fixture(scope="module")
def examples(request):
    return request.config.rootpath / "examples"


@pytest.fixture(scope="module")
def churn(examples):
    return oddsmith.train(examples / "customers.csv", "churned", cost="yes:no=4")


@pytest.fixture
def report(tmp_path):
    def write(model, data=None, **options):
        model.report(tmp_path / "page.html", data, **options)
        return Page(tmp_path / "page.html")

    return write


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, path, width=1200):
    """The page, and a list that gathers its errors, dialogues and requests."""
    page, trouble = browser.new_page(viewport={"width": width, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happening: trouble.append(happening))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
    page.goto(path.as_uri())
    return page, trouble


def odd_rows(labels, seed):
    random = np.random.default_rng(seed)
    codes = random.integers(len(labels), size=300)
    hints = np.where(random.random(300) < 0.8, codes, random.integers(len(labels), size=300))
    return {
        DOLLARS: codes + random.normal(3 * seed, 2, 300),
        SCRIPT: random.choice([DOLLARS, CHINESE, QUOTES, SCRIPT], 300),
        CHINESE: [f"{SCRIPT} {'好难贵'[hint]} {DOLLARS} note {row % 7}" for row, hint in enumerate(hints)],
        QUOTES: np.array(labels)[codes],
    }


def test_sections_come_in_order_with_the_scores_of_test(churn, examples, report):
    page, result = report(churn, examples / "new-customers.csv"), churn.test(examples / "new-customers.csv")
    assert page.ids("section") == ["verdict", "columns", "performance", "effects", "training", "mistakes", "drift"]
    for figure in (f"{result.accuracy:.2%}", f"{result.intervals['auc'][0]:.4f}", f"{result.cost:.4f}", "Certified"):
        assert figure in page.text
    assert {"age", "bill", "joined", "monthly"} <= set(page.plotted)
    assert not re.search(r"https?:|@import", page.source)
    assert str(examples) not in page.source
    assert len(page.ids("clippath")) == len(set(page.ids("clippath")))


@pytest.mark.parametrize("kind", ["linear", "knn"])
def test_without_data_the_page_holds_no_rows(examples, report, kind):
    reviews = pl.read_csv(examples / "reviews.csv")
    page = report(oddsmith.train(reviews, "sentiment", model=kind))
    assert "mistakes" not in page.ids("section")
    assert not any(review[:45] in page.source for review in reviews["review"] if len(review) >= 45)


def test_mistakes_are_the_most_confident_and_name_their_lines(churn, examples):
    rows = pl.read_csv(examples / "new-customers.csv")
    predicted, chances = churn.predict(rows), churn.predict_proba(rows)
    confidence = np.where(predicted == "yes", chances[:, 1], chances[:, 0]) * (predicted != rows["churned"].to_numpy())
    expected = [f"new-customers.csv, line {row + 2}" for row in np.argsort(-confidence)[:8]]
    assert [mistake.place for mistake in gather(churn, examples / "new-customers.csv").trial.mistakes] == expected


@pytest.mark.parametrize(("text", "label"), [("The cast is wonderful.", "negative"), ("It is terrible.", "positive")])
def test_words_are_coloured_by_their_push_towards_the_wrong_class(examples, text, label):
    model = oddsmith.train(examples / "reviews.csv", "sentiment")
    ((push,),) = (mistake.pushes for mistake in gather(model, {"review": [text], "sentiment": [label]}).trial.mistakes)
    assert "".join(piece for piece, _ in push.words) == text
    assert max(push.words, key=lambda word: word[1])[0] in ("wonderful", "terrible")
    assert sum(size for _, size in push.words) == pytest.approx(push.size, rel=1e-4)


def test_only_the_shifted_column_has_drifted_and_labels_are_optional(churn, examples, report):
    rows = pl.read_csv(examples / "new-customers.csv").drop("churned").with_columns(pl.col("bill") + 15)
    assert gather(churn, rows).trial.drift.drifted == churn.drift(rows).drifted == ["bill"]
    page = report(churn, rows)
    assert "1 column has drifted" in page.text.split("How each column was read")[0]
    assert "held out from training" in page.text


def test_the_training_file_is_not_passed_off_as_unseen(churn, examples, report):
    page = report(churn, examples / "customers.csv")
    assert "These are the training rows" in page.text
    assert f"{churn.validation.accuracy:.2%}" in page.text


@pytest.mark.parametrize("labels", [(SCRIPT, DOLLARS), (QUOTES, CHINESE, DOLLARS)])
def test_users_text_appears_as_written(labels, report):
    page = report(oddsmith.train(odd_rows(labels, 0), QUOTES, text=CHINESE), odd_rows(labels, 1))
    for written in (SCRIPT, DOLLARS, CHINESE, QUOTES):
        assert written in page.text
        assert written in page.plotted
    assert sum(tag == "script" for tag, _ in page.tags) == (2 if len(labels) == 2 else 0)


def test_many_classes_have_curves_and_an_unpenalised_fit_its_weights(report, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    oddsmith.train({"x": x, "label": np.digitize(x + random.normal(size=300), [-1, 1])}, C=np.inf).save(tmp_path / "m")
    model = oddsmith.load(tmp_path / "m")
    page, term = report(model), model.explain().terms[-1]
    assert {"False positive rate", "Precision"} <= set(page.plotted)
    assert {f"{term.std_error:.7g}", f"{term.p_value:.4g}"} <= set(page.prose)


def test_an_exposure_is_named_as_one_and_the_options_can_be_pasted(report):
    rows = pl.DataFrame({"x": np.arange(60) % 7, "years held": 1 + np.arange(60) % 3, "claims": np.arange(60) % 4})
    text = report(oddsmith.train(rows, "claims", exposure="years held", plain=True, C=1)).text
    assert "years heldexposure" in text and "--exposure 'years held'" in text


def test_long_names_may_break_after_an_underscore(report):
    rows = pl.DataFrame({"x": np.arange(150) % 7, "label": [f"<b>card_{at % 15}" for at in range(150)]})
    assert "&lt;b&gt;card_<wbr>14" in report(oddsmith.train(rows, "label", plain=True, C=1)).source


def test_a_report_keeps_only_a_sample_of_many_rows_and_says_so(churn, examples, monkeypatch):
    whole = churn.test(examples / "new-customers.csv")
    monkeypatch.setattr("oddsmith.analysis.evaluation.running.MOST_ROWS", 100)
    trial = gather(churn, examples / "new-customers.csv").trial
    assert (trial.evaluation.rows, trial.evaluation.log_loss) == (500, pytest.approx(whole.log_loss))
    assert trial.evaluation.confusion == pytest.approx(whole.confusion)
    assert any("come from a random" in note for note in trial.notes)


def test_rows_that_score_far_better_than_validation_are_doubted():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 5))
    rows = pl.DataFrame(X, list("abcde")).with_columns(label=pl.Series(X.sum(axis=1)))
    model = oddsmith.train(rows[:400], model="knn", k=1)
    for part, is_doubted in ((rows[:200], True), (rows[400:], False)):
        assert any("far better than validation" in note for note in gather(model, part).trial.notes) == is_doubted


def test_many_classes_lead_with_their_confusions_and_none_is_left_out(report):
    names = [f"class_{k:02}" for k in range(60)]
    written = [7 if k == 3 and row < 3 else k for k in range(60) for row in range(6)]
    model = oddsmith.train({"text": [f"word{k} it is" for k in range(60)] * 5, "label": names * 5}, C=100, ngrams=1)
    page = report(model, {"text": [f"word{k} it is" for k in written], "label": np.repeat(names, 6)})
    assert re.search(r"The commonest confusions .{0,40}class_03 → class_07350.0%", page.text)
    assert set(names) <= set(page.plotted)
    assert {f"word{k}" for k in range(60)} <= set(page.prose)
    assert "50 more classes" in page.text


def awkward_tables():
    random = np.random.default_rng(0)
    x = random.normal(size=260)
    gaps = np.where(np.arange(260) < 250, np.nan, 1.0)
    yield "three rows", {"x": [0.5, 1.5, 9.5], "label": ["a", "b", "c"]}, {}
    yield "no mistakes", {"x": x + 9 * np.sign(x), "z": x**2, "label": x > 0}, {"C": 1, "number": "x"}
    yield "gaps and outliers", {"x": np.r_[x[1:], 1e9], "gaps": gaps, "label": random.random(260) < 0.3}, {}
    yield "many classes", {"x": x, "label": [f"class number {k % 14}" for k in range(260)]}, {"plain": True}
    yield "weights", {"x": x, "w": random.random(260), "label": x + random.normal(size=260) > 0}, {"weight": "w"}
    yield "inference", {"x": x, "label": x + random.normal(size=260) > 0}, {"plain": True, "C": np.inf}
    yield (
        "regression",
        {"x": x, "t": [f"a {k % 5} b" for k in range(260)], "label": 1e9 + x + random.normal(size=260)},
        {"text": "t"},
    )
    for kind in ("knn", "mlp", "perceptron", "best"):
        yield kind, {"x": x, "z": x**2, "label": x + random.normal(size=260) > 0}, {"model": kind}


@pytest.mark.parametrize(("rows", "options"), [pytest.param(*case, id=name) for name, *case in awkward_tables()])
def test_every_kind_of_model_has_a_report(rows, options, report):
    model = oddsmith.train(rows, **options)
    page = report(model, pl.DataFrame(rows)[: 2 if len(rows["x"]) < 9 else 40])
    assert model.summary.fit.method.lower() in page.text.lower()
    assert ("Outcome − prediction" in page.plotted) == (not len(model.classes))
    assert not re.search(r"\b(nan|None(?!:))\b", page.text.split('"use strict"')[0] + " ".join(page.plotted))


def test_the_verb_reads_a_stream_and_spares_its_inputs(tmp_path):
    lines = "".join(f"{row % 2} {row % 2 + 1 if row % 9 else 3}:1 4:{row}\n" for row in range(90))
    (tmp_path / "rows.libsvm").write_text(lines)
    model, output = str(tmp_path / "model.odds"), str(tmp_path / "page.html")
    oddsmith.train(tmp_path / "rows.libsvm").save(model)
    run = CliRunner().invoke(verbs.command, ["report", model, "-", "-o", output, "--json"], input=lines)
    assert json.loads(run.stdout)["output"] == output
    assert "mistakes" in Page(tmp_path / "page.html").ids("section")
    assert "90 rows and 4 columns" in Page(tmp_path / "page.html").text
    for mistake in (["-o", model], ["-o", output, "--cost", "balanced"]):
        assert CliRunner().invoke(verbs.command, ["report", model, *mistake]).exit_code == 2


def test_the_slider_gives_the_counts_and_cost_of_each_threshold(browser, churn, examples, tmp_path):
    rows = pl.read_csv(examples / "new-customers.csv")
    churn.report(tmp_path / "page.html", rows)
    chances, truth = churn.predict_proba(rows)[:, 1], (rows["churned"] == "yes").to_numpy()
    page, trouble = opened(browser, tmp_path / "page.html")

    def assert_shows(threshold, miss_cost):
        counts = np.bincount(2 * truth + (chances >= threshold), minlength=4)
        assert page.locator(".confusion tbody td").all_inner_texts() == list(map(str, counts))
        assert page.inner_text("#cost") == f"{(counts[1] + miss_cost * counts[2]) / len(truth):.4f}"

    assert_shows(0.2, 4)
    for threshold in (0, 1, 0.73):
        page.fill("#threshold", str(threshold))
        assert_shows(threshold, 4)
    page.fill("#miss-cost", "10")
    assert_shows(0.73, 10)
    assert trouble == []


def test_odd_text_fits_a_phone_and_runs_nothing(browser, tmp_path):
    labels = (SCRIPT, "x" * 80)
    oddsmith.train(odd_rows(labels, 0), QUOTES, text=CHINESE).report(tmp_path / "page.html", odd_rows(labels, 1))
    page, trouble = opened(browser, tmp_path / "page.html", width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.title() == f"Predicting {QUOTES}: model report"
    assert trouble == []
