"""Results in `print`, in a notebook and as frames, and the options in `help` and in an editor."""

import inspect
import pydoc
import sys
from html.parser import HTMLParser
from pathlib import Path

import jedi
import nbformat
import numpy as np
import polars as pl
import pytest
from nbclient import NotebookClient

import oddsmith
from oddsmith.training.keywords import KEYWORDS
from oddsmith.training.options import OPTIONS

MARKUP = "<img src=x onerror=alert(1)>&amp;"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=120)
ROWS = pl.DataFrame(
    {
        "<b>x</b>": X,
        "kind": RANDOM.choice(["</td>\x1b[2J", "$a$"], 120),
        "label": np.where(X + RANDOM.logistic(size=120) > 0, MARKUP, "no"),
    }
)


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.words = set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.words += data.split()


@pytest.fixture(scope="module")
def model():
    return oddsmith.train(ROWS, C=np.inf)


def test_html_holds_the_printed_words_and_none_of_the_users_markup(model):
    summary = oddsmith.LinearRegression().fit(ROWS[:, :1], X**3).summary()
    for result in (model, model.validation, model.test(ROWS, by="kind"), model.explain(), model.explain(ROWS), summary):
        page = Page(result._repr_html_())
        assert page.tags <= {"div", "p", "strong", "table", "thead", "tbody", "tr", "th", "td"}
        assert page.words == str(result).split()
        assert "\x1b" not in str(result)


def test_frames_hold_the_exact_figures(model):
    tested, explanation, reasons = model.test(ROWS), model.explain(), model.explain(ROWS).to_frame()
    assert model.to_frame().rows() == [(name, model.columns[name], size) for name, size in explanation.columns]
    auc = tested.to_frame().row(by_predicate=pl.col("measure") == "auc")
    assert auc == ("auc", tested.auc, *tested.intervals["auc"], 0.5)
    assert explanation.to_frame().to_dicts() == explanation.to_dict()["terms"]
    sums = reasons.group_by("row", maintain_order=True).agg(pl.first("base") + pl.sum("contribution"))["base"]
    assert 1 / (1 + np.exp(-sums.to_numpy())) == pytest.approx(model.predict_proba(ROWS)[:, 1])


def test_a_real_kernel_displays_html_and_completes_the_options(model, tmp_path):
    model.save(tmp_path / "model.odds")
    ROWS.write_csv(tmp_path / "rows.csv")
    sources = ["import oddsmith; (m := oddsmith.load('model.odds'))", "m.test('rows.csv')", "m.explain()"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    client = NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}})
    with client.setup_kernel():
        for at, (cell, result) in enumerate(
            zip(notebook.cells, (model, model.test(ROWS), model.explain()), strict=True)
        ):
            shown = client.execute_cell(cell, at).outputs[-1].data
            assert (shown["text/html"], shown["text/plain"]) == (result._repr_html_(), str(result))
        for typed in ("oddsmith.train('rows.csv', max_p", "oddsmith.Classifier(max_p"):
            assert "max_pairs=" in client.wait_for_reply(client.kc.complete(typed))["content"]["matches"]


@pytest.mark.parametrize("call", ["train('rows.csv', ", "Classifier(", "Regressor("])
def test_an_editor_finds_the_options_without_running_anything(call):
    project = jedi.Project(Path(oddsmith.__file__).parents[1], environment_path=sys.prefix)
    script = jedi.Script(
        f"import oddsmith\noddsmith.{call}", project=project, environment=jedi.InterpreterEnvironment()
    )
    assert {name.removesuffix("=") for name in (own.name for own in script.complete())} >= KEYWORDS.keys()


def test_help_describes_every_option():
    text, parameters = pydoc.plain(pydoc.render_doc(oddsmith.train)), inspect.signature(oddsmith.train).parameters
    assert list(parameters) == ["data", *KEYWORDS] and "separator" in parameters
    for name, option in OPTIONS.items():
        assert f"{name}: {option.help}" in text and parameters[name].default == option.default
