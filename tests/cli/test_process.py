"""What only a real process shows: imports, signals, pipes and terminals."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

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
        "import polars, oddsmith.support.threads as ours; print(polars.thread_pool_size(), ours.thread_count())"
    )
    arguments = ["predict", "churn.odds", "new-customers.csv", "-o", "p.csv", "--threads", "3"]
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).endswith("3 3\n")


@posix_only
@pytest.mark.parametrize("verb", ["predict", "explain", "explain --json"])
def test_a_closed_pipe_is_no_error(shell, verb):
    command = [*ODDSMITH, *verb.split(), "churn.odds", "customers.csv", "--quiet"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE) as process:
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
        with suppress(OSError):  # which is how a terminal says that the other side has closed
            while more := os.read(ours, 4096):
                shown += more
        assert (process.wait(), b"Interrupted" in shown) == (130, True), shown[-2000:]
    os.close(ours)
    assert b"Traceback" not in shown
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_wait_for_input_and_leaves_no_file(shell, number):
    before = set(Path().iterdir())
    command = [*ODDSMITH, "predict", "churn.odds", "-", "-o", "p.csv"]
    with subprocess.Popen(command, stdin=PIPE, stderr=PIPE, preexec_fn=allow_interrupts) as process:
        process.stdin.write(Path("customers.csv").read_bytes() * 2)  # more than a pipe holds, so the reading has begun
        process.stdin.flush()
        for _ in range(5):  # Python overlooks a signal that falls between two reads of a pipe, until the next one
            process.send_signal(number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=3)
        assert process.returncode is not None
        assert (process.returncode, process.stderr.read()) == (128 + number, b"Error: Interrupted.\n")
    assert set(Path().iterdir()) == before


def with_little_space():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))  # as on a full disk, a write is cut short and the next fails


@posix_only
@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [
        ("predict", "1"),
        ("predict", ""),
        ("predict --json", "1"),
        ("test", "1"),
        ("explain", "1"),
        *((f"predict -o out.{extension}", "") for extension in ("csv.gz", "parquet")),
    ],
)
def test_a_full_disk_is_one_error_and_leaves_no_file(shell, arguments, unbuffered):
    command = [*ODDSMITH, *arguments.split(), "churn.odds", "new-customers.csv", "--quiet"]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
    with Path("printed").open("wb") as printed:
        before = set(Path().iterdir())
        run = subprocess.run(command, stdout=printed, stderr=PIPE, env=environment, preexec_fn=with_little_space)
    assert run.returncode in (1, 2) and set(Path().iterdir()) == before
    assert run.stderr.startswith(b"Error: Cannot write ") and run.stderr.count(b"\n") == 1


INTERRUPTED_AWKWARDLY = """
import signal, sys, time, weakref
from oddsmith.cli.interrupts import Interrupted, interruptible

def interrupt():
    signal.raise_signal(signal.SIGINT)

def while_a_kernel_compiles():
    import numba
    from numba.core.codegen import CPUCodeLibrary

    compiled = CPUCodeLibrary._object_compiled_hook
    CPUCodeLibrary._object_compiled_hook = lambda *arguments: (interrupt(), compiled(*arguments))
    numba.njit(lambda: 1)()

def in_a_finaliser():
    weakref.finalize(set(), interrupt)

def under_another_name():
    try:
        interrupt()
    except BaseException:
        raise ImportError from None

try:
    with interruptible():
        globals()[sys.argv[1]]()
        time.sleep(20)
except Interrupted:
    print("stopped")
"""


@posix_only
@pytest.mark.parametrize("moment", ["while_a_kernel_compiles", "in_a_finaliser", "under_another_name"])
def test_ctrl_c_is_not_lost(moment):
    command = [sys.executable, "-c", INTERRUPTED_AWKWARDLY, moment]
    run = subprocess.run(command, capture_output=True, preexec_fn=allow_interrupts)
    assert (run.stdout, run.stderr) == (b"stopped\n", b"")


def allow_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background would pass on its deafness to them
