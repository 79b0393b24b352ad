import { expect, test } from "vitest";
import { replaceShape } from "./shapes";

test("an empty field restores the default shape", () => {
  expect(replaceShape({ ids: [1, 8], mask: [1, 8] }, "mask", [])).toEqual({ ids: [1, 8] });
});
