"""The certified solver for L1 and elastic-net penalties."""
