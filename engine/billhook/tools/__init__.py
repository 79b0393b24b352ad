"""Debugging tools for ONNX models: check, compare, sanitize, extract and reduce."""
