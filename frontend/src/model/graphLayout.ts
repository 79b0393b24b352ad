/** Layered (Sugiyama) graph layout in one pass. General layout libraries take seconds here. */

export interface Vertex {
  name: string;
  /** The predecessors, which all come earlier in the list. */
  sources: readonly string[];
}

export interface GridPosition {
  row: number;
  /** The offset from the center, in vertex widths. */
  column: number;
}

/**
 * Keep the vertices for which `isRetained` is true, and the join vertices between them. Without
 * the joins, a residual connection would link each layer to all earlier ones.
 */
export function condenseGraph<V extends Vertex>(
  vertices: readonly V[],
  isRetained: (vertex: V) => boolean,
) {
  const representatives = new Map<string, readonly string[]>();
  const retained: V[] = [];
  for (const vertex of vertices) {
    const sources = [...new Set(vertex.sources.flatMap((name) => representatives.get(name) ?? []))];
    const keep = isRetained(vertex) || sources.length > 1;
    if (keep) retained.push({ ...vertex, sources });
    representatives.set(vertex.name, keep ? [vertex.name] : sources);
  }
  return retained;
}

export function layOutGraph(vertices: readonly Vertex[]): Map<string, GridPosition> {
  const positions = new Map<string, GridPosition>();
  const getSourcePositions = (vertex: Vertex) =>
    vertex.sources.flatMap((name) => positions.get(name) ?? []);
  const rows: Vertex[][] = [];
  for (const vertex of vertices) {
    const row = Math.max(-1, ...getSourcePositions(vertex).map((position) => position.row)) + 1;
    positions.set(vertex.name, { row, column: 0 });
    rows[row] ??= [];
    rows[row].push(vertex);
  }
  // The barycenter heuristic reduces edge crossings.
  const getBarycenter = (vertex: Vertex) =>
    getSourcePositions(vertex).reduce((sum, position) => sum + position.column, 0) /
    (vertex.sources.length || 1);
  rows.forEach((rowVertices, row) => {
    rowVertices.sort((a, b) => getBarycenter(a) - getBarycenter(b));
    rowVertices.forEach(({ name }, index) => {
      positions.set(name, { row, column: index - (rowVertices.length - 1) / 2 });
    });
  });
  return positions;
}
