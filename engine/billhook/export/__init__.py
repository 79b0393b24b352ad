"""Export Hugging Face checkpoints (transformers, sentence-transformers, timm) to ONNX.

`exporter.export_model` is the entry point, and `model_source.resolve_model` calls it for a model
argument that is not an ONNX file. PyTorch is imported only when an export starts.
"""
