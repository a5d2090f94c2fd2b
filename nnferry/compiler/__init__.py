"""The named passes in order: a model and a target give a compiled model, or refusals."""
