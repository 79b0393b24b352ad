import type { Api } from "../api/client";

/** Input shapes by input name. An input that is absent keeps its default shape. */
export type Shapes = Record<string, number[]>;

/** Return `shapes` with the shape of input `name` replaced, or removed if `shape` is empty. */
export function replaceShape(shapes: Shapes, name: string, shape: number[]): Shapes {
  const { [name]: _, ...otherShapes } = shapes;
  return shape.length ? { ...otherShapes, [name]: shape } : otherShapes;
}

export function isDynamic({ declared, dynamic_axes }: Api["PortSummary"]): boolean {
  return declared === null || dynamic_axes.length > 0;
}
