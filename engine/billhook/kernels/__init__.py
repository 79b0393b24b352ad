"""LLVM IR generation, weight formats and the thread pool. This package does not import ONNX."""
