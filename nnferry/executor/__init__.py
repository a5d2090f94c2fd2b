"""Runs a graph with NumPy."""
