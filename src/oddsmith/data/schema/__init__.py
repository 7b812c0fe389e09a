"""Each column's kind and the label's classes: learnt in training, and applied ever after."""
