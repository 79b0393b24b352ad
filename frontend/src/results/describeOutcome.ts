import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { formatConditions, formatPoints } from "../ui/format";

export const ROLE_LABELS = {
  original: "Original",
  optimized: "Optimized",
  plain_int8: "Plain int8",
};

/** Describe a result's drop and the conditions of its speed-up, without which it is not comparable. */
export function describeOutcome({
  quality_drop,
  runtime,
  shapes,
  cores,
}: Api["ResultSummary"]): string {
  const conditions = shapes && cores ? ` at ${formatConditions(shapes, cores)}` : "";
  return `in ${getEngineLabel(runtime)}${conditions}, with a drop of ${formatPoints(quality_drop)}`;
}
