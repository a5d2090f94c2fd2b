"""The converters, one file a family. An operator that has none is imported by the function body in its schema."""
