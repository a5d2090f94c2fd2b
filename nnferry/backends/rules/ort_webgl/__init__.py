"""ONNX Runtime Web's WebGL back end, which holds every tensor as a texture of float32."""
