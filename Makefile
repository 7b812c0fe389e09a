PYTHON ?= python3

.PHONY: demo test lint bench

demo: .venv-demo/ready
	.venv-demo/bin/oddsmith train examples/reviews.csv --label sentiment -o .venv-demo/reviews.odds
	.venv-demo/bin/oddsmith predict .venv-demo/reviews.odds examples/new-reviews.csv --keep review

test: .venv/ready
	.venv/bin/pytest -n auto --dist worksteal $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-demo/ready: WANTED = --editable .
.venv/ready: WANTED = --editable '.[dask,excel]' --group test --group lint
.venv-bench/ready: WANTED = --editable '.[dask,excel]' --group peers

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet 'pip>=25.1'
	$*/bin/python -m pip install --quiet $(WANTED)
	touch $@
