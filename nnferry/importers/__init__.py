"""Model files to IR, one package a format."""
