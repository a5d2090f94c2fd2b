"""Carry neural networks between ONNX, TFLite and OpenVINO IR. `__init__.pyi` lists the whole public API."""

import lazy_loader

# Each name is loaded on first use, so that `nnferry --help` does not wait for NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
