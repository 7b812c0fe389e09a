"""Run the benchmarks and print their tables as Markdown."""

import argparse
import os
import pkgutil
import sys
from importlib import import_module

from benchmarks import suites

BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # these would hold every contender to slower kernels


def main() -> None:
    if [name for name in BLAS_OVERRIDES if os.environ.pop(name, None)]:
        os.execv(sys.executable, sys.orig_argv)
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(names)}; default: all")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cases whose function name holds TEXT")
    parser.add_argument("--rounds", type=int, default=3, help="the best of this many interleaved rounds counts")
    arguments = parser.parse_args()

    from benchmarks.harness import print_table

    for name in arguments.suites or names:
        print(f"\n## {name}\n")
        cases = [case for case in import_module(f"benchmarks.suites.{name}").CASES if arguments.only in case.__name__]
        print_table(cases, arguments.rounds)


if __name__ == "__main__":
    main()
