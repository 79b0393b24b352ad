/**
 * Create a symmetric log (asinh) axis: linear within `linearThreshold` of zero and logarithmic
 * beyond. It resolves small values next to large ones, and also shows zero and negative values.
 */
export function createSymlogAxis(linearThreshold: number, minValue: number, maxValue: number) {
  const toPosition = (value: number) => Math.asinh(value / linearThreshold);
  const decade = 10 ** Math.floor(Math.log10(linearThreshold));
  const steps = Array.from({ length: 36 }, (_, index) => {
    return ([1, 2, 5][index % 3] as number) * decade * 10 ** Math.floor(index / 3);
  }).filter((step) => step >= linearThreshold);
  const getStepsUpTo = (limit: number) =>
    steps.slice(0, steps.findIndex((step) => step >= limit * (1 - 1e-9)) + 1);
  const negativeTicks = minValue < 0 ? getStepsUpTo(-minValue).map((step) => -step) : [];
  const ticks = [...negativeTicks.reverse(), 0, ...getStepsUpTo(maxValue)].map(toPosition);
  return {
    toPosition,
    toValue: (position: number) => Math.sinh(position) * linearThreshold,
    ticks,
  };
}
