"""Pictures into a model and out of it."""
