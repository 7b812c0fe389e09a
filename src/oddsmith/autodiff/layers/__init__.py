"""The network's engine: compiled primitives, which a graph replays without Python."""
