"""Array type aliases, and the integer arithmetic of array sizes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.float32]


def ceil_divide(dividend: int, divisor: int) -> int:
    """Return `dividend / divisor`, rounded toward positive infinity."""
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is not less than `value`."""
    return ceil_divide(value, multiple) * multiple
