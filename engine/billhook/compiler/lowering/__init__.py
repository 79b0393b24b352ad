"""Lowering of ONNX operators to the primitives of `compiler.ir`, one module per operator family."""
