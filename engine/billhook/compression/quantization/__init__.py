"""Post-training int8 quantization in QDQ form."""
