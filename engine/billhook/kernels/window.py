"""The geometry of a sliding window along one axis, for convolutions and pooling."""

from dataclasses import dataclass

import numpy as np

from billhook.arrays import Array


@dataclass(frozen=True)
class WindowAxis:
    """One axis of a sliding window, in elements. A batch or token axis has `kernel_size` 1.

    The padding at the end is implied by `output_size`.
    """

    input_size: int
    output_size: int
    kernel_size: int = 1
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0

    @property
    def is_identity(self) -> bool:
        """Whether output `i` reads input `i` only."""
        return self == WindowAxis(self.input_size, self.input_size)

    @property
    def receptive_field(self) -> int:
        """The size of the dilated kernel."""
        return (self.kernel_size - 1) * self.dilation + 1

    @property
    def padded_size(self) -> int:
        """The number of inputs, padding included, that the windows span."""
        return (self.output_size - 1) * self.stride + self.receptive_field

    @property
    def reads_padding(self) -> bool:
        """Whether any window extends past either end of the input."""
        return self.pad_begin > 0 or self.padded_size - self.pad_begin > self.input_size

    def compute_input_indexes(self) -> Array:
        """Return the input index of each tap, as [output_size, kernel_size].

        Indexes outside [0, input_size) are padding.
        """
        starts = np.arange(self.output_size)[:, None] * self.stride - self.pad_begin
        return starts + np.arange(self.kernel_size) * self.dilation

    def compute_output_indexes(self) -> Array:
        """Return the output that reads each input through each tap, as [input_size, kernel_size].

        Indexes outside [0, output_size) mean that there is none. This is the geometry of the
        transposed convolution.
        """
        positions = np.arange(self.input_size)[:, None] + self.pad_begin
        starts = positions - np.arange(self.kernel_size) * self.dilation
        return np.where(starts % self.stride == 0, starts // self.stride, -1)
