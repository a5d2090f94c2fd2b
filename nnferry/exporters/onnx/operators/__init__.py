"""The entries of the table, one file a family."""

from nnferry.exporters.onnx.operators import control, elementwise, indexing, layers, movement, resampling, windows

__all__ = ["control", "elementwise", "indexing", "layers", "movement", "resampling", "windows"]
