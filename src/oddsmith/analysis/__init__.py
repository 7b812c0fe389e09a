"""Metrics, decisions and standard errors."""
