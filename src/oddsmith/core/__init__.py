"""The mathematics that all learners share: losses, penalties, matrices and row shards."""
