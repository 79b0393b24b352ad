import { expect, test } from "vitest";
import { parseNumber, validateNumber, validateNumbers } from "./numbers";

test.each(["1,3,224", " 1, 3, 224 ", "[1, 3, 224]", "(1,3,224,)", "1x3X224", "1 × 3 × 224"])(
  "the shape %s is parsed",
  (text) => expect(validateNumbers(text, true)).toEqual({ value: [1, 3, 224] }),
);

test.each(["batch, 3", "1, -3", "0, 3", "1.5"])("the integer list %s is rejected", (text) => {
  expect(validateNumbers(text, true)).toHaveProperty("error");
});

test("a number outside its constraints is rejected with the expected range", () => {
  expect(validateNumber("101", { max: 100 })).toEqual({ error: "Enter a number from 0 to 100." });
  expect(validateNumber("0", { positive: true })).toHaveProperty("error");
  expect(validateNumber("1.5", { integer: true })).toHaveProperty("error");
});

test("common number notations are parsed", () => {
  const inputs = ["0.5", ".5", "0,5", "0,001", "1e-4", "80 %", "2x", "3."];
  expect(inputs.map(parseNumber)).toEqual([0.5, 0.5, 0.5, 0.001, 0.0001, 80, 2, 3]);
});

test.each(["", "%", "1e-", "-1", "1,000", "1.2.3", "1e999", "fast"])("%j is rejected", (text) => {
  expect(parseNumber(text)).toBeUndefined();
});
