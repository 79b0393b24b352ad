import { expect, test } from "vitest";
import { abbreviateNames } from "./abbreviateNames";

test("common affixes are stripped, except for the component before an index", () => {
  const blocks = [0, 1, 2].map(
    (block) => `network.encoder.stages.${block}.bottleneck.0.convolution`,
  );
  expect(abbreviateNames([...blocks, "classifier"])).toEqual([
    "stages.0.bottleneck.0",
    "stages.1.bottleneck.0",
    "stages.2.bottleneck.0",
    "classifier",
  ]);
});

test("short names and names that would collide are unchanged", () => {
  const short = ["stem.conv", "block.conv"];
  const long = "a_very_long_name_without_any_dots";
  const colliding = [`net.${long}`, "net.b", "net.c", "b"];
  expect([abbreviateNames(short), abbreviateNames(colliding)]).toEqual([short, colliding]);
});
