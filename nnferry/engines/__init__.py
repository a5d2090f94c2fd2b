"""What can run a model: our NumPy executor, each format's own runtime, and the browser."""
