"""Time contenders in interleaved rounds.

A suite lists `CASES`: functions that prepare their data and yield `Race`s, or `Figure`s for what is not a time.
"""

import ctypes
import gc
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

Contender = Callable[[], object] | Sequence[str | Path]  # a call in this process, or a command
ODDSMITH = (sys.executable, "-m", "oddsmith")
LONG_RUN = 8.0  # seconds; a run this long is steady enough to time once
SETTLE = 0.15  # seconds for the last contender's spinning threads to sleep

# A child inherits its parent's peak memory, so commands start from this small process.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL)
seconds = time.perf_counter() - start
with open(sys.argv[1], "w") as out:
    print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, file=out)
"""


@dataclass
class Race:
    work: str
    ours: "Contender | Cost"
    peers: dict[str, "Contender | Cost"]  # a Cost stands for a long run that the case has just measured
    target: float | None = None  # the ratio to reach against the fastest peer
    calls: int = 1  # per timing, for work that takes microseconds
    note: Callable[[], str] = str  # called after the race, to report on the results' quality
    warm_up: bool = True  # run ours once untimed, so that its kernels are compiled


class Figure(NamedTuple):
    work: str
    result: str


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int  # a command's whole resident size; for a call, its growth

    def __str__(self) -> str:
        scale, unit = next((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (0, "µs")) if self.seconds >= s)
        return f"{self.seconds / (scale or 1e-6):.3g} {unit}, {self.peak_bytes / 1e6:,.0f} MB"


def _resident(field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure(contender: Contender, calls: int = 1) -> Cost:
    gc.collect()
    time.sleep(SETTLE)
    if not callable(contender):
        with tempfile.NamedTemporaryFile("r") as out:
            run = subprocess.run([sys.executable, "-c", _LAUNCHER, out.name, *contender], stderr=subprocess.PIPE)
            if run.returncode:
                raise RuntimeError(run.stderr.decode())
            seconds, peak = out.read().split()
        return Cost(float(seconds), int(peak))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = _resident("VmRSS"), time.perf_counter()
    for _ in range(calls):
        contender()
    return Cost((time.perf_counter() - start) / calls, max(_resident("VmHWM") - before, 0))


def run(race: Race, rounds: int) -> tuple[Cost, dict[str, Cost]]:
    """Our cost and each peer's: the least time, and the most memory, over the rounds."""
    if race.warm_up:
        measure(race.ours)
    contenders = [race.ours, *race.peers.values()]
    costs: list[list[Cost]] = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, seen in zip(contenders, costs, strict=True):
            if not seen:
                ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed earlier would hide the growth
            if not seen or seen[0].seconds < LONG_RUN:
                seen.append(contender if isinstance(contender, Cost) else measure(contender, race.calls))
    ours, *peers = (Cost(min(c.seconds for c in seen), max(c.peak_bytes for c in seen)) for seen in costs)
    return ours, dict(zip(race.peers, peers, strict=True))


def _cells(entry: Race | Figure, rounds: int) -> list[str]:
    if isinstance(entry, Figure):
        return [entry.work, entry.result, "", "", "", ""]
    ours, peers = run(entry, rounds)
    ranked = sorted(peers.items(), key=lambda peer: peer[1])
    return [
        entry.work,
        str(ours),
        "; ".join(f"{name} {cost}" for name, cost in ranked),
        f"{ranked[0][1].seconds / ours.seconds:.1f}×" if ranked else "",
        f"{entry.target:g}×" if entry.target else "",
        entry.note(),
    ]


def print_table(cases: Iterable[Callable[[], Iterator[Race | Figure]]], rounds: int) -> None:
    print("| Work | Oddsmith | Peers, fastest first | Ratio | Target | Note |\n|---|---|---|---|---|---|")
    for case in cases:
        for entry in case():
            print("|", " | ".join(_cells(entry, rounds)), "|", flush=True)
