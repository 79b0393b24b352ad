"""The parts of recipe execution that are specific to PyTorch."""
