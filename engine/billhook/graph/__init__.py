"""Load, canonicalize, inspect, edit and save ONNX models, as onnx_ir graphs."""
