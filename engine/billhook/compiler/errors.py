"""The errors with which compiling a segment can fail."""


class UnsupportedNodeError(Exception):
    """The compiler does not support the node named `node`. The message says why."""

    node = ""


class UnsupportedShapeError(Exception):
    """The input shapes of one call are invalid for the model, or too large for the kernels."""


class NotATensorError(Exception):
    """A sequence or a map would have to pass from one segment to another."""
