"""`--model mlp`: a calibrated neural network."""
