"""Rewrites towards fewer and larger operators, good for every target. All files here run in one fixpoint."""
