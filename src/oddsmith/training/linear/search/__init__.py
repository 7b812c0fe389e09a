"""Find the few terms that matter among very many, by following a lasso's path."""
