import type { ParseResult } from "../ui/useCommittedText";

/** A [minimum, maximum] pair for each axis of an input. */
export type ShapeRange = number[][];

/** The server's maximum for an axis without an upper bound. */
const UNBOUNDED = -1;

export function formatShapeRange(axes: ShapeRange): string {
  return axes
    .map(([min, max]) =>
      min === max ? `${min}` : max === UNBOUNDED ? `${min} or more` : `${min}:${max}`,
    )
    .join(", ");
}

/** Parse a shape such as "1:32, 1:512", in which A:B is a range of sizes. */
export function parseShapeRange(text: string): ParseResult<ShapeRange> {
  const axes = text
    .replaceAll(/\s*:\s*/g, ":")
    .split(/[\s,x×()[\]]+/)
    .filter(Boolean);
  const value = axes.map((axis) => {
    const [, min, max = min] = /^(\d+)(?::(\d+))?$/.exec(axis) ?? [];
    return [Number(min), Number(max)] as [number, number];
  });
  if (value.every(([min, max]) => min <= max)) return { value };
  return { error: "Enter a size or a range MIN:MAX for each axis, such as 1:32, 1:512." };
}
