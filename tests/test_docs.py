"""The manual's examples run and print what it shows, and its links lead somewhere.

A `python` block is run, and a `text` block straight after it is its output. In a `console` block, each `$ oddsmith`
command is run, and the lines under it are its output. In an output, `...` stands for anything.
"""

import re
import runpy
import shlex
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from click.testing import CliRunner

from oddsmith.cli import verbs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```\n(?:```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (\w+) ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
COMPILING = re.compile(r"^Compiling kernels .*\n", re.MULTILINE)  # only whichever test comes first is told
DECIMAL = re.compile(r"-?\d+\.\d*(?:e[-+]\d+)?")
WORD = re.compile(rf"{DECIMAL.pattern}|\w+|\S")


def examples_in(page):
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def shows(shown, printed):
    """Whether each piece of `shown` is found in turn in `printed`, however they are spaced."""
    words = WORD.findall(f"START {printed} END")
    for piece in map(WORD.findall, f"START {shown} END".split("...")):
        ends = (at + len(piece) for at in range(len(words) - len(piece) + 1) if all(map(agree, piece, words[at:])))
        if (end := next(ends, None)) is None:
            return False
        words = words[end:]
    return True


def agree(shown, printed):
    """A decimal may be off by 1%, or by a unit in its last place, since processors round differently."""
    if not (DECIMAL.fullmatch(shown) and DECIMAL.fullmatch(printed)):
        return shown == printed
    shown, printed = Decimal(shown), Decimal(printed)
    last_place = Decimal(1).scaleb(min(shown.as_tuple().exponent, printed.as_tuple().exponent))
    return abs(shown - printed) <= max(last_place, abs(shown) / 100)


def output_of(program, arguments):
    words = shlex.split(arguments.replace("\\\n", ""))
    if program == "head":
        return "".join(Path(words[1]).read_text(encoding="utf-8").splitlines(keepends=True)[: -int(words[0])])
    assert program == "oddsmith"
    result = CliRunner().invoke(verbs.command, words, catch_exceptions=False)
    assert (result.exit_code == 0) != ("Error:" in result.output), result.output
    return COMPILING.sub("", result.output)


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.name)
def test_examples_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "example"}
    for language, code, output in examples_in(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            outputs = [(output, capsys.readouterr().out)]
        else:
            outputs = [(shown, output_of(*command)) for *command, shown in COMMAND.findall(code)]
        for shown, printed in outputs:
            assert not shown or shows(shown, printed), f"{page.name} shows\n{shown}\nbut the example prints\n{printed}"


@pytest.mark.parametrize(
    ("printed", "matches"),
    [("a 0.25 1.5\nb 3", True), ("a  0.26 1.5 c b 3", True), ("a 0.27 1.5\nb 3", False), ("a 0.25 1.5\nb 4", False)],
)
def test_an_output_may_differ_only_by_rounding(printed, matches):
    assert shows("a 0.25 1.5\n...\nb 3", printed) == matches


def test_the_script_draws_every_picture_of_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/guide/figures.py"), run_name="__main__")
    shown = re.findall(r"\]\(images/(.*)\)", (ROOT / "docs/guide.md").read_text(encoding="utf-8"))
    assert {path.name for path in tmp_path.iterdir()} == set(shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((docs/[\w-]+\.md)\)", PAGES[0].read_text(encoding="utf-8"))
    assert {ROOT / path for path in listed} == set(PAGES[1:])
