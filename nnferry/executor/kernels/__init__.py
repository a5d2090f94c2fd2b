"""NumPy kernels, one file a family."""
