"""IR to model files, one package a format."""
