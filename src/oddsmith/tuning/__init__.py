"""Validation splits and the search for penalties."""
