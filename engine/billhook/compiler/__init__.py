"""The compiler from ONNX graphs to program images. `pipeline` lists its passes in order."""
