"""Solvers for a smooth loss with an L2 penalty or none."""
