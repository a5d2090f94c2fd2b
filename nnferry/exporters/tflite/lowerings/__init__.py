"""Lowerings for what only TFLite lacks."""
