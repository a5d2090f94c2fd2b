"""IR to TFLite, with built-in operators only."""
