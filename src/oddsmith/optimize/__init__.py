"""Solvers, schedules and the gradient check."""
