import { expect, test } from "vitest";
import { createSymlogAxis } from "./symlogAxis";

test("ticks are round numbers that enclose the data", () => {
  const { ticks, toValue } = createSymlogAxis(0.5, -0.7, 12);
  const tickValues = ticks.map((tick) => Number(toValue(tick).toFixed(6)));
  expect(tickValues).toEqual([-1, -0.5, 0, 0.5, 1, 2, 5, 10, 20]);
});
