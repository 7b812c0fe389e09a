"""What only a real process shows: imports, signals, pipes and terminals."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ODDSMITH = [sys.executable, "-m", "oddsmith"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


def imported_by(*arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *ODDSMITH[1:], *arguments], capture_output=True, check=True
    )
    return {line.rpartition("|")[2].strip() for line in run.stderr.decode().splitlines()}


def test_help_imports_click_and_nothing_heavy():
    loaded = imported_by("train", "--help")
    assert "click" in loaded
    assert loaded.isdisjoint({"numpy", "polars", "rich", "numba"})


@pytest.mark.parametrize("verb", ["predict", "test"])
def test_scoring_a_table_imports_no_compiler(shell, verb):
    loaded = imported_by(verb, "churn.odds", "new-customers.csv")
    assert "polars" in loaded
    assert loaded.isdisjoint({"numba", "scipy", "rich", "matplotlib", "pandas"})


def test_threads_reach_polars(shell):
    script = (
        "from oddsmith.cli.verbs import command; command(standalone_mode=False); "
        "import polars, oddsmith.core.threads as ours; print(polars.thread_pool_size(), ours.thread_count())"
    )
    arguments = ["predict", "churn.odds", "new-customers.csv", "-o", "p.csv", "--threads", "3"]
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).endswith("3 3\n")


@posix_only
def test_a_closed_pipe_is_no_error(shell):
    command = [*ODDSMITH, "predict", "churn.odds", "customers.csv", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@posix_only
def test_a_terminal_shows_progress_and_ctrl_c_leaves_the_old_model(shell):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    endless = "--solver gd --rate 1e-9 --tol 1e-300 --epochs 100000000 --C 1"
    command = [*ODDSMITH, "train", "customers.csv", "--label", "churned", "-o", "churn.odds", *endless.split()]
    ours, theirs = os.openpty()
    environment = os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(command, stderr=theirs, env=environment, preexec_fn=allow_interrupts) as process:
        os.close(theirs)
        shown = b""
        while b"epoch" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        while b"Interrupted" not in shown:
            shown += os.read(ours, 4096)
        assert process.wait() == 130
    os.close(ours)
    assert b"Traceback" not in shown
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


INTERRUPTED_INSIDE_LLVM = """
import signal, time
import numba
from numba.core.codegen import CPUCodeLibrary
from oddsmith.cli.process import own_process

compiled = CPUCodeLibrary._object_compiled_hook

def interrupt_once(*arguments):
    if not sent:
        sent.append(True)
        signal.raise_signal(signal.SIGINT)
    compiled(*arguments)

sent, CPUCodeLibrary._object_compiled_hook = [], interrupt_once
try:
    with own_process():
        numba.njit(lambda: 1)()
        time.sleep(20)
except KeyboardInterrupt:
    print("stopped")
"""


@posix_only
def test_ctrl_c_is_not_lost_while_a_kernel_compiles():
    run = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_INSIDE_LLVM], capture_output=True, preexec_fn=allow_interrupts
    )
    assert (run.stdout, run.stderr) == (b"stopped\n", b"")


def allow_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background would pass on its deafness to them
