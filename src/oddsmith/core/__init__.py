"""Losses, penalties, matrix blocks, row shards and errors."""
