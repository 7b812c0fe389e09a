"""The solvers, and the gradient check. `solve.py` chooses among those that `certificate.py` certifies."""
