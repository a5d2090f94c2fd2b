"""Pictures through models."""
