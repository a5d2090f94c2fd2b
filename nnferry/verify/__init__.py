"""Runs two models on the same inputs, and says whether they agree, and if not, where they part."""
