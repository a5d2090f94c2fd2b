"""Tells whether a model runs on a back end, and what is missing if not."""
