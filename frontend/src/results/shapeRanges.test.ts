import { expect, test } from "vitest";
import { formatShapeRange, parseShapeRange } from "./shapeRanges";

test("sizes and ranges round-trip", () => {
  const value = [
    [1, 32],
    [3, 3],
  ];
  expect(parseShapeRange("1 : 32 x 3")).toEqual({ value });
  expect(formatShapeRange(value)).toBe("1:32, 3");
});

test.each(["8:1", "1:", "1.5", "batch, 3"])("%s is rejected", (text) => {
  expect(parseShapeRange(text)).toHaveProperty("error");
});
