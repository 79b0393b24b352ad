import { formatNumber } from "../ui/format";

const MAX_DECADES = 12;
const MAX_INTERVALS = 7;

/**
 * Create a log10 axis for non-negative `values` with a labelled tick at every decade, or every
 * second one. Zeros get a tick of their own at the bottom, which ECharts' log axis cannot show.
 */
export function createDecadeAxis(values: readonly number[]) {
  const exponents = values.filter((value) => value > 0 && Number.isFinite(value)).map(Math.log10);
  const max = exponents.length ? Math.ceil(Math.max(...exponents)) : 0;
  const lowest = Math.max(max - MAX_DECADES, Math.min(max - 1, Math.floor(Math.min(...exponents))));
  const interval = Math.ceil((max - lowest) / (MAX_INTERVALS - 1));
  const lowestTick = max - interval * Math.ceil((max - lowest) / interval);
  const min = values.includes(0) ? lowestTick - interval : lowestTick;
  return {
    range: { min, max, interval },
    toPosition: (value: number) =>
      value === 0 ? min : Math.min(max, Math.max(lowestTick, Math.log10(value))),
    formatTick: (exponent: number) => (exponent < lowestTick ? "0" : formatNumber(10 ** exponent)),
  };
}
