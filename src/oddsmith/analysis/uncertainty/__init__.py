"""How sure a linear model's weights are: standard errors, tests and intervals."""
