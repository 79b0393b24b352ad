"""Runs calibration samples through a model and collects the input moments of its layers."""
