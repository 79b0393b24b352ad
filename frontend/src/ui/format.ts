/** Number formatters. They include the unit, and format null and undefined as a dash. */

type OptionalNumber = number | null | undefined;

function createFormatter(formatValue: (value: number) => string) {
  return (value: OptionalNumber) => (value == null ? "–" : formatValue(value));
}

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compactDigits = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
});

export const formatNumber = createFormatter((value) =>
  value !== 0 && Math.abs(value) < 1e-3
    ? value.toExponential(1).replace(".0e", "e")
    : threeDigits.format(value),
);
export const formatInteger = createFormatter((value) => Math.round(value).toLocaleString("en"));
export const formatCompact = createFormatter((value) =>
  compactDigits.format(value).replace("B", "G"),
);
export const formatPercent = createFormatter(
  (fraction) => `${Number((fraction * 100).toFixed(1))}%`,
);
export const formatScore = createFormatter((points) => points.toFixed(1));
export const formatSpeedup = createFormatter((ratio) => `${ratio.toFixed(2)}×`);
export const formatPoints = createFormatter(
  (value) => `${Number(value.toFixed(value < 10 ? 2 : 1))} pt`,
);

export const formatSeconds = createFormatter((seconds) => {
  const size = Math.abs(seconds);
  if (size === 0) return "0";
  if (size < 0.9995e-3) return `${threeDigits.format(seconds * 1e6)} µs`;
  if (size < 0.9995) return `${threeDigits.format(seconds * 1e3)} ms`;
  return `${threeDigits.format(seconds)} s`;
});

export const formatDuration = createFormatter((seconds) => {
  const roundedSeconds = Math.max(1, Math.round(seconds));
  if (roundedSeconds < 60) return `${roundedSeconds} s`;
  if (roundedSeconds < 3600)
    return `${Math.floor(roundedSeconds / 60)} min ${roundedSeconds % 60} s`;
  return `${Math.floor(roundedSeconds / 3600)} h ${Math.floor((roundedSeconds % 3600) / 60)} min`;
});

export const formatBytes = createFormatter((size) => {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(size * 1.0005, 1)) / 3));
  return `${threeDigits.format(size / 1000 ** power)} ${units[power]}`;
});

export function formatCount(amount: number, noun: string): string {
  return `${formatInteger(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

export function formatShape(axes: readonly (number | string | null)[] | null | undefined): string {
  if (!axes) return "unknown";
  return axes.length ? axes.map((axis) => axis ?? "?").join(" × ") : "scalar";
}

/** Describe where a latency was measured, such as "1 × 3 × 224 × 224 on 2 cores". */
export function formatConditions(shapes: Record<string, number[]>, coreCount: number): string {
  const uniqueShapes = new Set(Object.values(shapes).map(formatShape));
  return `${[...uniqueShapes].join(", ")} on ${formatCount(coreCount, "core")}`;
}

export function capitalize(text: string): string {
  return /^[a-z][A-Z]/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1);
}

export function formatTimestamp(timestamp: string): string {
  return new Date(timestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export const formatMilliseconds = createFormatter((ms) => formatSeconds(ms / 1000));

export function formatInterval({ low, high }: { low: number; high: number }): string {
  return `${low.toFixed(1)} to ${high.toFixed(1)}`;
}
