"""Texts in, sparse matrices out: one tokeniser and n-gram counter, under `BagOfWords` and the default text model."""
