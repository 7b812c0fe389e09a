PYTHON ?= python3

.PHONY: demo test test-generic lint bench

demo: .venv-demo/ready
	.venv-demo/bin/oddsmith train examples/reviews.csv --label sentiment -o .venv-demo/reviews.odds
	.venv-demo/bin/oddsmith predict .venv-demo/reviews.odds examples/new-reviews.csv --keep review

test: .venv/ready
	.venv/bin/pytest -n auto --dist worksteal $(ARGS)

# The vectorised kernels once more, compiled for a processor without AVX, masks or fused multiply-add.
KERNEL_TESTS = \
	tests/native/test_intrinsics.py \
	tests/native/test_program.py \
	tests/core/test_losses.py \
	tests/core/test_matrix.py \
	tests/core/test_moments.py \
	tests/autodiff/test_replay.py \
	tests/data/test_scanning.py::test_every_decimal_is_rounded_as_python_rounds_it \
	tests/features/test_bag_of_words.py::test_equals_scikit_learn_given_the_same_tokens \
	tests/large/test_pieces.py::test_packing_numbers_loses_nothing \
	tests/learners/test_mlp.py::test_training_follows_scikit_learn_step_for_step \
	tests/learners/test_neighbors.py::test_every_metric_is_exact_for_few_and_many_queries \
	tests/learners/test_neighbors.py::test_the_sketch_is_exact_on_rows_that_start_at_any_alignment \
	tests/learners/test_sgd.py::test_a_given_rate_takes_the_textbook_steps \
	tests/optimize/test_dual_ascent.py::test_every_gap_bounds_the_true_one_and_falls_to_the_tolerance \
	tests/optimize/test_proximal.py::test_the_elastic_net_matches_scikit_learn

test-generic: .venv/ready
	NUMBA_CPU_NAME=generic .venv/bin/pytest -n auto --dist loadfile $(KERNEL_TESTS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-demo/ready: WANTED = --editable .
.venv/ready: WANTED = --editable '.[dask,embed,excel,export]' --group test --group lint
.venv-bench/ready: WANTED = --editable '.[dask,embed,excel,export]' --group peers

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet 'pip>=25.1'
	$*/bin/python -m pip install --quiet $(WANTED)
	touch $@
