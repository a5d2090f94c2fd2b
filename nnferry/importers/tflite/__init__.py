"""TFLite flatbuffers to IR."""
