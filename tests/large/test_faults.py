import errno
import io
import os
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest

import oddsmith
from oddsmith import DataError, OddsmithError
from oddsmith.support import progress

OPTIONS = {"memory": "16MB", "plain": True, "C": 1, "tol": 1e-12}


def resumed(model):
    return any("taken up from the checkpoint" in note for note in model.notes)


def interrupt(path, moment, **options):
    def watcher(line):
        if "Fitting all rows" in line and moment in line:
            raise KeyboardInterrupt

    with progress.watched_by(watcher), pytest.raises(KeyboardInterrupt):
        oddsmith.train(path, **options)


@pytest.fixture
def eager_checkpoints(monkeypatch):
    monkeypatch.setattr("oddsmith.training.out_of_core.checkpoints.INTERVAL", 0.0)


def test_only_the_same_command_resumes(write, eager_checkpoints, tmp_path):
    path, lines = write(), []
    interrupt(path, "step 2", **OPTIONS)
    one_cell_changed = write(change=lambda frame: frame.with_columns(frame["a"].clone().scatter(5, 0.25)))
    assert not resumed(oddsmith.train(one_cell_changed, **OPTIONS))
    assert not resumed(oddsmith.train(path, **OPTIONS | {"C": 2}))

    def first_objective():
        with progress.watched_by(lines.append):
            model = oddsmith.train(path, **OPTIONS)
        return model, float([line for line in lines if "Fitting all rows · step 0" in line][-1].split()[-1])

    (again, from_checkpoint), (afresh, from_sample) = first_objective(), first_objective()
    assert resumed(again) and not resumed(afresh)
    assert from_checkpoint < from_sample
    np.testing.assert_allclose(again.predict_proba(path), afresh.predict_proba(path), atol=1e-5)
    assert not list((tmp_path / "cache/oddsmith/checkpoints").iterdir())


@pytest.mark.parametrize(
    "options", [{"solver": "minibatch", "C": 1}, {"model": "perceptron"}, {"model": "mlp", "hidden": 8}]
)
def test_descent_resumes_exactly(write, eager_checkpoints, options):
    path, options = write(), {"memory": "16MB", "epochs": 5, **options}
    interrupt(path, "epoch 2", **options)
    again, afresh = oddsmith.train(path, **options), oddsmith.train(path, **options)
    assert resumed(again) and again.summary.fit.settings == afresh.summary.fit.settings
    np.testing.assert_array_equal(again.predict_proba(path), afresh.predict_proba(path))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("oops,1,1,0,shop 1,2024-01-01,1,no", "line 11990, column 'a': expected a number, found 'oops'"),
        ("inf,1,1,0,shop 1,2024-01-01,1,no", "line 11990, column 'a': expected a finite number"),
        ("1,1,1", "line 11990: this row has 3 cells"),
        ("1,1,1,0,shop 1,2024-01-01,1,no,9", "line 11990: this row has 9 cells"),
    ],
)
def test_a_late_bad_row_is_named(write, row, message):
    lines = (path := write()).read_text().splitlines()
    lines[11_989] = row
    path.write_text("\n".join(lines))
    with pytest.raises(DataError, match=message):
        oddsmith.train(path, **OPTIONS)


def test_a_full_disk_is_explained(write, monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: FullDisk())
    with pytest.raises(OddsmithError, match=r"temporary folder .*No space left on device.\n.*TMPDIR"):
        oddsmith.train(write(), **OPTIONS)


def test_ctrl_c_leaves_no_files_and_spares_the_old_model(write, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (model := tmp_path / "m.odds").write_bytes(b"the old model")
    command = [sys.executable, "-m", "oddsmith", "train", "-", "--memory", "16MB", "-o", model]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}, **pipes) as process:
        process.stdin.write(write(change=lambda frame: pl.concat([frame] * 3)).read_bytes())  # returns once it is spilt
        process.send_signal(signal.SIGINT)
        time.sleep(0.1)
        assert b"Interrupted" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert not list(scratch.iterdir()) and model.read_bytes() == b"the old model"


@pytest.mark.parametrize(
    ("early", "late", "aspect"),
    [("${}", "€5", "currency"), ("{}.5", "5,5", "decimal mark"), ("{}/01/2024", "01/31/2024", "order of day")],
)
def test_a_column_is_written_one_way_in_all_batches(write, early, late, aspect):
    cells = [early.format(n % 28 + 1) for n in range(4000)] + [None] * 7999 + [late]
    with pytest.raises(oddsmith.DataError, match=f"column 'b': its cells differ in their {aspect}"):
        oddsmith.train(write(change=lambda frame: frame.with_columns(b=pl.Series(cells))), memory="1MB")
