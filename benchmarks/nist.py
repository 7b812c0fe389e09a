"""NIST's certified linear regressions."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

NAMES = ("Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6)))


class Certified(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    intercept: bool
    estimates: np.ndarray  # the intercept first, if there is one
    std_errors: np.ndarray


def read_certified(path: Path) -> Certified:
    text = path.read_text()
    names, *values = zip(*re.findall(r"^ +(B\d+) +(\S+) +(\S+)", text, re.MULTILINE), strict=True)
    data, intercept = np.loadtxt(text.splitlines()[60:]), names[0] == "B0"
    X = data[:, 1:] if data.shape[1] > 2 else data[:, 1:] ** np.arange(1, len(names) + 1 - intercept)
    return Certified(X, data[:, 0], intercept, *np.array(values, dtype=float))


def correct_digits(found: np.ndarray, certified: np.ndarray) -> float:
    """NIST's log relative error of the worst value: absolute where the truth is 0, and at most the 15 certified."""
    errors = np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified))
    return float(-np.log10(max(errors.max(), 1e-15)))
