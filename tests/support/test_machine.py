"""Containers' limits, from files laid out as Linux does, and limits in the environment."""

import os

import joblib
import pytest

from oddsmith.support.machine import available_memory, usable_cores

V2, V1 = "0::/pod/app\n", "5:memory:/docker/hidden\n3:cpu,cpuacct:/docker/hidden\n0::/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes the root of a machine with 64 cores and 8,000 KiB free, in these control groups."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for variable in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)

    def make(groups, files):
        everything = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        everything |= {"proc/meminfo": "MemFree: 1 kB\nMemAvailable:  8000 kB\n", "proc/self/cgroup": groups}
        for name, text in everything.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, 64),
        (V2, {"pod/app/cpu.max": "max 100000\n"}, 64),
        (V2, {"pod/app/cpu.max": "800000 100000\n", "pod/cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        (V2, {"pod/cpu.max": "9900000 100000\n"}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 4),
    ],
)
def test_a_cpu_quota_limits_the_threads(machine, groups, files, expected):
    assert usable_cores(machine(groups, files)) == expected


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "8"}, 8),
        ({"OMP_NUM_THREADS": "500"}, 64),
        ({"OMP_NUM_THREADS": "0", "NUMBA_NUM_THREADS": ""}, 64),
    ],
)
def test_so_does_the_environment(machine, monkeypatch, environment, expected):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    assert usable_cores(machine("", {})) == expected


V2_USED = {"pod/memory.current": "700", "pod/memory.stat": "anon 400\nactive_file 100\ninactive_file 200\nshmem 50\n"}
V1_USED = {"memory/memory.usage_in_bytes": "700", "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 100\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, 8_192_000),
        (V2, {"pod/app/memory.max": "max\n", "pod/memory.max": "1000\n"}, 1000),
        (V2, {"pod/app/memory.max": "900\n", "pod/memory.max": "1000\n", **V2_USED}, 600),
        (V2, {"pod/memory.max": "300\n", **V2_USED}, 0),
        (V1, {"memory/memory.limit_in_bytes": "1000\n", **V1_USED}, 400),
        (V1, {"memory/memory.limit_in_bytes": "9223372036854771712\n", **V1_USED}, 8_192_000),
    ],
)
def test_memory_is_what_the_container_has_left_with_cached_files_counted_as_free(machine, groups, files, expected):
    assert available_memory(machine(groups, files)) == expected


def test_the_limit_in_a_joblib_worker_reaches_our_pool_and_polars(monkeypatch):
    def pool_sizes():
        from oddsmith.support.threads import thread_count  # isort: skip
        import polars

        return thread_count(), polars.thread_pool_size()

    monkeypatch.delenv("POLARS_MAX_THREADS", raising=False)
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(n_jobs=2)([joblib.delayed(pool_sizes)()]) == [(1, 1)]
