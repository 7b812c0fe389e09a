"""Rows in shards: in memory, on disk or on workers."""
