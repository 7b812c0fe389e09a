"""One module per table of docs/benchmarks.md."""
