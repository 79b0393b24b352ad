import { expect, test } from "vitest";
import { toSelectOptions } from "./selectOptions";

function getLabels(...names: string[]) {
  return toSelectOptions(names.map((name, id) => ({ id: `${id}`, name }))).map(
    ({ label }) => label,
  );
}

test("duplicate names are numbered from the oldest", () => {
  expect(getLabels("a", "b", "a")).toEqual(["a (2)", "b", "a (1)"]);
});

test("long names keep the part in which they differ", () => {
  const prefix = "Speed and loss, unstructured, 1x3x224x224, ";
  expect(getLabels(`${prefix}1 core`, `${prefix}2 cores`)).toEqual([
    "Speed and …x3x224x224, 1 core",
    "Speed and …x3x224x224, 2 cores",
  ]);
});
