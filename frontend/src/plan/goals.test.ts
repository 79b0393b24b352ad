import { expect, test } from "vitest";
import {
  convertGoalKind,
  EXCLUDED,
  type Goal,
  getGoalAtPosition,
  isSameGoal,
  NO_OVERRIDE,
  updateOverrides,
} from "./goals";

const goal: Goal = { kind: "max_drop", value: 1, overrides: [], min_sparsity: 0, max_sparsity: 1 };
const densePoint = { sparsity: 0, size_bytes: 9, loss: 0, drop: 0, latency_ms: 10, speedup: 1 };
const sparsePoint = {
  sparsity: 0.9,
  size_bytes: 1,
  loss: 2,
  drop: 30,
  latency_ms: 3.0011,
  speedup: 3.3321,
};

test("a drag past the curve's end gives a goal that can still be reached", () => {
  expect(getGoalAtPosition(goal, [densePoint, sparsePoint], 9)).toMatchObject({
    kind: "speedup",
    value: 3.33,
  });
  expect(getGoalAtPosition({ ...goal, kind: "latency" }, [densePoint, sparsePoint], 9).value).toBe(
    3.01,
  );
  expect(getGoalAtPosition({ ...goal, kind: "sparsity" }, [densePoint, sparsePoint], 9).value).toBe(
    0.9,
  );
});

test("without times, a drag sets the sparsity", () => {
  const points = [densePoint, sparsePoint].map((point) => ({
    ...point,
    speedup: null,
    latency_ms: null,
  }));
  expect(getGoalAtPosition(goal, points, 0.57)).toMatchObject({ kind: "sparsity", value: 0.57 });
});

test("a converted drop goal is positive, as the server requires", () => {
  expect(convertGoalKind(goal, "max_drop", densePoint).value).toBe(0.01);
});

test("overrides merge, and resetting a layer removes its entry", () => {
  const pinned = updateOverrides([], ["a", "b"], { sparsity: 0 });
  const quantized = updateOverrides(pinned, ["a"], { precision: "int8" });
  expect(quantized[0]).toEqual({ layer: "a", sparsity: 0, precision: "int8" });
  expect(updateOverrides(quantized, ["a"], EXCLUDED)[0]?.sparsity).toBeNull();
  expect(updateOverrides(quantized, ["a"], NO_OVERRIDE)).toEqual([{ layer: "b", sparsity: 0 }]);
});

test("a goal is the same after the server has filled in its overrides", () => {
  const sent = { ...goal, overrides: [{ layer: "a", sparsity: 0.5 }] };
  const stored = { ...goal, overrides: [{ ...NO_OVERRIDE, layer: "a", sparsity: 0.5 }] };
  expect([isSameGoal(sent, stored), isSameGoal(sent, goal)]).toEqual([true, false]);
});
