"""Plots and the HTML page, drawn from plain results."""
