"""Direct solvers for squared error."""
