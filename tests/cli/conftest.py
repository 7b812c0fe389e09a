import json
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from oddsmith.cli import verbs

EXAMPLES = Path(__file__).parents[2] / "examples"


class Shell:
    """Runs `oddsmith ...` in this process."""

    def __call__(self, command, status=0, stdin=None):
        result = CliRunner().invoke(verbs.command, shlex.split(command), input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, command):
        return json.loads(self(f"{command} --json").stdout, parse_constant=pytest.fail)

    def refusal(self, command):
        result = self(command, status=2)
        assert result.stdout == ""
        return result.stderr


@pytest.fixture(scope="session")
def churn_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "churn.odds"
    Shell()(shlex.join(["train", str(EXAMPLES / "customers.csv"), "--label", "churned", "-o", str(path)]))
    return path


@pytest.fixture
def shell(tmp_path, monkeypatch, churn_file):
    """A shell in a folder that holds the example files, and a model of them in churn.odds."""
    for path in (*EXAMPLES.glob("*.csv"), churn_file):
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    return Shell()
