"""Ahead-of-time compilation to a shared library, for stock ONNX Runtime or a plain C ABI."""
