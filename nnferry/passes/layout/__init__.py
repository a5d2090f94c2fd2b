"""Chooses where tensors have their channels, and cancels transposes."""
