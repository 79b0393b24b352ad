import type { Api } from "../api/client";

/** The URL segments of a project's screens, in navigation order. */
export const SCREEN_NAMES = [
  "optimize",
  "results",
  "model",
  "data",
  "profiles",
  "plan",
  "recipe",
  "benchmarks",
  "checks",
] as const;

export type ScreenName = (typeof SCREEN_NAMES)[number];

/** Return the URL at which a project opens: its results if it has any. */
export function getProjectUrl({ id, best }: Api["Project"]): string {
  return `/projects/${id}/${best ? "results" : "optimize"}`;
}

/** The screen that shows the result of each job kind. */
export const SCREEN_BY_JOB_KIND: Record<Api["Job"]["kind"], ScreenName> = {
  model: "model",
  hub: "model",
  checkpoint: "model",
  names: "recipe",
  dataset: "data",
  profile: "profiles",
  apply: "results",
  optimize: "results",
  compilation: "results",
  export: "results",
  benchmark: "benchmarks",
  check: "checks",
  comparison: "checks",
};
