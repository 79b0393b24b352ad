import { expect, test } from "vitest";
import { condenseGraph, layOutGraph } from "./graphLayout";

const block = [
  { name: "conv1", sources: [] },
  { name: "relu", sources: ["conv1"] },
  { name: "conv2", sources: ["relu"] },
  { name: "conv3", sources: ["relu"] },
  { name: "add", sources: ["conv2", "conv3", "relu"] },
  { name: "pool", sources: ["add"] },
];

test("each vertex is below its predecessors, and parallel branches share a row", () => {
  const positions = layOutGraph(block);
  expect(block.map(({ name }) => positions.get(name)?.row)).toEqual([0, 1, 2, 2, 3, 4]);
  expect(block.map(({ name }) => positions.get(name)?.column)).toEqual([0, 0, -0.5, 0.5, 0, 0]);
});

test("condensing keeps layers and joins, and contracts the other vertices", () => {
  expect(condenseGraph(block, ({ name }) => name.startsWith("conv"))).toEqual([
    { name: "conv1", sources: [] },
    { name: "conv2", sources: ["conv1"] },
    { name: "conv3", sources: ["conv1"] },
    { name: "add", sources: ["conv2", "conv3", "conv1"] },
  ]);
});
