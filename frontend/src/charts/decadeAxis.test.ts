import { expect, test } from "vitest";
import { createDecadeAxis } from "./decadeAxis";

function getTickLabels(values: number[]) {
  const { range, formatTick } = createDecadeAxis(values);
  const length = (range.max - range.min) / range.interval + 1;
  return Array.from({ length }, (_, index) => formatTick(range.min + index * range.interval));
}

test("each decade of the data has a label, and zero has its own", () => {
  expect(getTickLabels([0, 3e-4, 0.4])).toEqual(["0", "1e-4", "0.001", "0.01", "0.1", "1"]);
});

test("a wide range labels every second decade", () => {
  expect(getTickLabels([2e-8, 0.5])).toEqual(["1e-8", "1e-6", "1e-4", "0.01", "1"]);
});

test("all-zero data has a valid range", () => {
  expect(getTickLabels([0, 0])).toEqual(["0", "0.1", "1"]);
});
