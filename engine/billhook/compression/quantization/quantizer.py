"""Quantizes one layer from its statistics."""

import numpy as np

from billhook.arrays import FloatArray
from billhook.compression.calibration.im2col import count_kernel_elements
from billhook.compression.calibration.moments import LayerStatistics
from billhook.compression.quantization.ranges import InputRange, choose_range
from billhook.compression.quantization.rounding import RoundedWeight, round_weight
from billhook.compression.quantization.smoothquant import compute_channel_scales
from billhook.graph.layers import Layer


def choose_input_range(layer: Layer, statistics: LayerStatistics) -> InputRange:
    """Return the channel scales and the uint8 range for the input of `layer`."""
    moments, sample = statistics.moments, statistics.moments.sample
    channel_scales = compute_channel_scales(statistics, count_kernel_elements(layer.uses[0]))
    scales = expand_channel_scales(layer, channel_scales)
    # The fewer rows were observed, the further new samples exceed their extremes.
    margin = scales[:, 0] * (1 + 1.5 / np.sqrt(max(moments.row_count, 1)))
    extremes = [(sample.minimum * margin).min(), (sample.maximum * margin).max()]
    return choose_range(np.append(sample.values * scales, extremes), channel_scales)


def quantize_weight(
    layer: Layer, weight: FloatArray, covariance: FloatArray, input_range: InputRange
) -> RoundedWeight:
    """Round `weight` for inputs of this `covariance`, which `input_range` scales by channel."""
    if input_range.channel_scales is None:
        return round_weight(weight, covariance)
    scales = expand_channel_scales(layer, input_range.channel_scales)
    return round_weight(weight / scales, covariance * scales * scales.mT)


def expand_channel_scales(layer: Layer, channel_scales: FloatArray | None) -> FloatArray:
    """Return one factor for each input of the layer's matrix, as [groups, 1, inputs]."""
    use = layer.uses[0]
    if channel_scales is None:
        return np.ones((use.groups, 1, use.matrix_shape[1]), np.float32)
    return np.tile(channel_scales.reshape(use.groups, 1, -1), count_kernel_elements(use))
