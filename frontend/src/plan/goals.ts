import type { Api } from "../api/client";
import { formatMilliseconds, formatPercent, formatPoints, formatSpeedup } from "../ui/format";

export type Goal = Api["Goal"] & Required<Pick<Api["Goal"], "kind" | "value" | "overrides">>;
export type Override = Api["Override"];
export type Prediction = Api["Prediction"];

/** For each goal kind: its label, unit, input scale, prediction field and formatter. */
export const GOAL_KINDS = {
  max_drop: {
    label: "Quality drop",
    unit: "points at most",
    scale: 1,
    metric: "drop",
    formatValue: formatPoints,
  },
  speedup: {
    label: "Speed-up",
    unit: "times at least",
    scale: 1,
    metric: "speedup",
    formatValue: formatSpeedup,
  },
  latency: {
    label: "Latency",
    unit: "ms at most",
    scale: 1,
    metric: "latency_ms",
    formatValue: formatMilliseconds,
  },
  sparsity: {
    label: "Sparsity",
    unit: "% of weights",
    scale: 100,
    metric: "sparsity",
    formatValue: formatPercent,
  },
} as const;

export function describeGoal(goal: Api["Goal"]): string {
  const { kind, value } = goal as Goal;
  return `${GOAL_KINDS[kind].label} ${GOAL_KINDS[kind].formatValue(value)}`;
}

/** Compare two goals, ignoring key order and override fields that have their default value. */
export function isSameGoal(a: Api["Goal"], b: Api["Goal"]): boolean {
  const [first, second] = [a, b].map(({ kind, value, min_sparsity, max_sparsity, overrides }) => {
    const overrideKeys = overrides?.map((override) => [
      override.layer,
      override.sparsity,
      override.precision,
      !override.exclude,
    ]);
    return JSON.stringify([kind, value, min_sparsity, max_sparsity, overrideKeys]);
  });
  return first === second;
}

/** A goal that every pair of profiles can meet. */
export const DENSE_GOAL: Goal = { kind: "sparsity", value: 0, overrides: [] };

/** Round `value` to three significant digits in the direction of `round`. */
function roundToPrecision(value: number, round: (value: number) => number): number {
  if (value <= 0) return 0;
  const scale = 10 ** (2 - Math.floor(Math.log10(value)));
  return round(Number((value * scale).toFixed(6))) / scale;
}

/** Express `predicted` as a goal of `kind`, rounded so that the goal stays reachable. */
export function convertGoalKind(goal: Goal, kind: Goal["kind"], predicted: Prediction): Goal {
  const value = predicted[GOAL_KINDS[kind].metric] ?? 0;
  if (kind === "max_drop")
    return { ...goal, kind, value: Math.max(0.01, roundToPrecision(value, Math.ceil)) };
  return {
    ...goal,
    kind,
    value: roundToPrecision(value, kind === "latency" ? Math.ceil : Math.floor),
  };
}

/** Drop the points after the quality drop saturates, which would compress the useful range. */
export function trimSaturatedPoints(points: readonly Prediction[]): readonly Prediction[] {
  const maxDrop = points.at(-1)?.drop;
  const end = points.findIndex(({ drop }) => drop === maxDrop);
  return maxDrop ? points.slice(0, end + 1) : points;
}

/** Return the metric on the curve's x axis, and its range. */
export function getCurveAxis(goal: Goal, points: readonly Prediction[]) {
  const metric = goal.kind === "sparsity" || points[0]?.speedup == null ? "sparsity" : "speedup";
  const values = points.map((point) => point[metric] ?? 0);
  return { metric, min: Math.min(...values), max: Math.max(...values) } as const;
}

/**
 * Return the goal at `x` on the curve's axis. A drop goal becomes a speed-up goal, as the drop is
 * constant over much of the axis.
 */
export function getGoalAtPosition(goal: Goal, points: readonly Prediction[], x: number): Goal {
  const { metric, min, max } = getCurveAxis(goal, points);
  const position = Math.min(max, Math.max(min, x));
  const first = points[0] as Prediction;
  const latency_ms = ((first.latency_ms ?? 0) * (first.speedup ?? 0)) / position;
  const kind = metric === "speedup" && goal.kind === "latency" ? "latency" : metric;
  return convertGoalKind(goal, kind, { ...first, [metric]: position, latency_ms });
}

const MAX_SLIDER_STEPS = 50;

/** Return the slider's step count, such that each step changes the rounded goal value. */
export function getSliderStepCount(min: number, max: number): number {
  const resolution = 10 ** (Math.floor(Math.log10(max || 1)) - 2);
  return Math.max(1, Math.min(MAX_SLIDER_STEPS, Math.floor((max - min) / resolution)));
}

/** Merge `changes` into the overrides of `layers`, and remove overrides that become empty. */
export function updateOverrides(
  previous: readonly Override[],
  layers: Iterable<string>,
  changes: Partial<Override>,
): Override[] {
  const overrides = new Map(previous.map((override) => [override.layer, override]));
  for (const layer of layers) overrides.set(layer, { ...overrides.get(layer), ...changes, layer });
  return [...overrides.values()].filter(
    ({ exclude, sparsity, precision }) => exclude || sparsity != null || precision != null,
  );
}

export const NO_OVERRIDE = { exclude: false, sparsity: null, precision: null };
export const EXCLUDED = { ...NO_OVERRIDE, exclude: true };
