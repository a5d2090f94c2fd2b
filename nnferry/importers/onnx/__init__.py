"""ONNX files, from opset 7 to the newest."""
