"""Goals, profiles, plans and the planner. Imports numpy, but no ONNX runtime."""
