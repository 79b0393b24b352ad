"""The search for a model that meets a goal: request validation, trials, timing and verdict."""
