import { expect, test } from "vitest";
import { formatBytes, formatDuration, formatPercent, formatSeconds, formatShape } from "./format";

test("times use the appropriate unit, also at the boundaries", () => {
  expect([0, 2.5e-5, 0.00099999, 0.0471, 0.99999, 12].map(formatSeconds)).toEqual([
    "0",
    "25 µs",
    "1 ms",
    "47.1 ms",
    "1 s",
    "12 s",
  ]);
});

test("sizes never read 1,000 of a unit", () => {
  expect([0, 999, 999_999, 102_400_000].map(formatBytes)).toEqual([
    "0 B",
    "999 B",
    "1 MB",
    "102 MB",
  ]);
});

test("durations carry over into minutes and hours", () => {
  expect([0.2, 59.7, 4000].map(formatDuration)).toEqual(["1 s", "1 min 0 s", "1 h 6 min"]);
});

test("a missing value is a dash, and zero is not missing", () => {
  expect([null, undefined, 0].map(formatPercent)).toEqual(["–", "–", "0%"]);
});

test("shapes show names, unknown axes and scalars", () => {
  expect([["batch", 3, null], []].map(formatShape)).toEqual(["batch × 3 × ?", "scalar"]);
});
