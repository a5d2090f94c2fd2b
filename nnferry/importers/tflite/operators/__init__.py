"""The converters, one file a family."""
