"""ONNX Runtime's native WebGPU provider."""
