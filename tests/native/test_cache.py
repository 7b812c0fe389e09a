import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import oddsmith

SCRIPT = """
import os
import sys
import numpy as np
from oddsmith.native.jit import kernel

@kernel
def trace_of_square(matrix):
    return np.trace(np.dot(matrix, matrix)) + np.zeros(3).sum()

dtype = os.environ.get("DTYPE", "float64")
print(trace_of_square(np.array([[1.0, 2.0], [3.0, 4.0]], dtype)), len(trace_of_square.stats.cache_hits))
print("numba.np.polynomial" in sys.modules)
"""


def run(folder, **environment):
    script = folder / "script.py"
    if not script.exists():  # writing it again would make the cache stale
        script.write_text(SCRIPT)
    command = [sys.executable, script]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout.split()


def test_a_second_process_loads_the_kernel_without_the_compiler(tmp_path):
    assert run(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == ["29.0", "0", "True"]
    assert run(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == ["29.0", "1", "False"]


@pytest.mark.parametrize(
    "damage",
    [lambda stored: b"", lambda stored: stored[:100], lambda stored: stored[:300] + bytes(200) + stored[500:]],
    ids=["empty", "cut short", "zeros in the machine code"],
)
def test_a_damaged_cache_is_replaced(tmp_path, damage):
    cache = tmp_path / "cache"
    run(tmp_path, NUMBA_CACHE_DIR=str(cache))
    (damaged,) = cache.rglob("*.nbc")
    damaged.write_bytes(damage(damaged.read_bytes()))
    assert run(tmp_path, NUMBA_CACHE_DIR=str(cache))[:2] == ["29.0", "0"]
    assert run(tmp_path, NUMBA_CACHE_DIR=str(cache))[:2] == ["29.0", "1"]


def test_a_file_of_another_variant_is_not_run(tmp_path):
    cache = tmp_path / "cache"
    for dtype in ("float64", "float32"):
        run(tmp_path, NUMBA_CACHE_DIR=str(cache), DTYPE=dtype)
    first, second = sorted(cache.rglob("*.nbc"), key=lambda path: path.stat().st_mtime)
    second.replace(first)
    assert run(tmp_path, NUMBA_CACHE_DIR=str(cache))[:2] == ["29.0", "0"]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file in a folder's place stops even root
    homes = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocked))
    assert run(tmp_path, **homes)[0] == "29.0"
    assert not list(tmp_path.rglob("*.nbc"))


def test_each_processor_and_compiler_setting_has_files_of_its_own(tmp_path):
    generic = {"NUMBA_CPU_NAME": "generic"}
    for hits in "01":
        for settings in (generic, {"NUMBA_CPU_NAME": "x86-64"}, generic | {"NUMBA_OPT": "0"}):
            assert run(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"), **settings)[:2] == ["29.0", hits]


@pytest.mark.parametrize(("features", "widths"), [("", ["32", "16"]), ("+avx512f,+avx512bw", ["64", "64"])])
def test_the_vector_width_follows_the_target_whatever_the_host(tmp_path, features, widths):
    """Nothing is compiled, so the host need not have these features."""
    (tmp_path / "script.py").write_text(
        "from oddsmith.native import distances, gemm\nprint(gemm.VECTOR, distances.LANES)"
    )
    assert run(tmp_path, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features) == widths


UPGRADED_WHILE_RUNNING = """
from pathlib import Path
from oddsmith.native.jit import kernel
from oddsmith.support import middle

scaled = kernel(lambda x: middle.FACTOR * x)
Path(middle.__file__).with_name("far.py").write_text(f"FACTOR = {middle.FACTOR * 10}")
print(scaled(1))
"""


def test_a_change_in_a_file_that_a_kernel_imports_is_noticed_even_during_a_run(tmp_path):
    package = tmp_path / "oddsmith"
    shutil.copytree(Path(oddsmith.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "support/middle.py").write_text("from oddsmith.support.far import FACTOR\n")
    (package / "support/far.py").write_text("FACTOR = 2")
    (tmp_path / "script.py").write_text(UPGRADED_WHILE_RUNNING)
    for factor in ("2", "20"):
        assert run(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == [factor]
    assert len(list(tmp_path.rglob("*.nbc"))) == 1
