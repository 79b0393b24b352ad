import { useEffect, useMemo, useRef, useState } from "react";
import { useSelectedLayer } from "../layers/useSelectedLayer";
import classes from "./GraphCanvas.module.css";
import { type GridPosition, layOutGraph, type Vertex } from "./graphLayout";

export interface GraphNode extends Vertex {
  title: string;
  subtitle: string;
  layerId?: string;
  valueText?: string;
  /** The fill intensity, in [0, 1]. */
  intensity: number;
}

const NODE = { width: 250, height: 40 };
const CELL_SIZE = { x: 270, y: 60 };
const VIEW_HEIGHT = 560;
const MARGIN = 16;

/** Return the SVG path of an edge. One that spans rows is routed around the nodes between. */
function getEdgePath(from: GridPosition, to: GridPosition, rowExtents: readonly number[]): string {
  const [x0, y0] = [from.column * CELL_SIZE.x, from.row * CELL_SIZE.y + NODE.height];
  const [x1, y1] = [to.column * CELL_SIZE.x, to.row * CELL_SIZE.y];
  if (to.row - from.row === 1) return `M${x0},${y0} C${x0},${y1} ${x1},${y0} ${x1},${y1}`;
  const side = from.column > 0 ? 1 : -1;
  const maxExtent =
    Math.max(...rowExtents.slice(from.row + 1, to.row)) * CELL_SIZE.x + NODE.width / 2;
  const routeX =
    side * (Math.max(side * x0, side * x1, maxExtent) + 18 + 5 * Math.log2(to.row - from.row));

  return `M${x0},${y0} q0,10 ${side * 12},10 H${routeX - side * 10} q${side * 10},0 ${side * 10},10
    V${y1 - 20} q0,10 ${-side * 10},10 H${x1 + side * 12} q${-side * 12},0 ${-side * 12},10`;
}

/** A top-to-bottom graph view with a minimap. Only the visible rows are rendered. */
export function GraphCanvas({ nodes, color }: { nodes: readonly GraphNode[]; color: string }) {
  const [selected, select] = useSelectedLayer();
  const scroller = useRef<HTMLElement>(null);
  const [scrollTop, setScrollTop] = useState(0);
  const { positionedNodes, edges, rowExtents, width } = useMemo(() => {
    const positions = layOutGraph(nodes);
    const positionedNodes = nodes.map((node) => ({
      ...node,
      ...(positions.get(node.name) as GridPosition),
    }));
    const edges = positionedNodes.flatMap((to) =>
      [...new Set(to.sources)].flatMap((name) => {
        const from = positions.get(name);
        return from ? [{ key: `${name}\n${to.name}`, from, to }] : [];
      }),
    );
    // The largest column offset of each row.
    const rowExtents: number[] = [];
    for (const { row, column } of positionedNodes)
      rowExtents[row] = Math.max(rowExtents[row] ?? 0, column);
    return {
      positionedNodes,
      edges,
      rowExtents,
      width: (2 * Math.max(0, ...rowExtents) + 1.6) * CELL_SIZE.x,
    };
  }, [nodes]);

  const rowCount = rowExtents.length;
  const height = rowCount * CELL_SIZE.y + MARGIN;
  const firstRow = Math.floor(scrollTop / CELL_SIZE.y) - 4;
  const lastRow = firstRow + VIEW_HEIGHT / CELL_SIZE.y + 8;
  const scrollToRow = (row: number) =>
    scroller.current?.scrollTo({ top: row * CELL_SIZE.y - VIEW_HEIGHT / 2 });

  // biome-ignore lint/correctness/useExhaustiveDependencies: scroll on selection or layout only
  useEffect(() => {
    const view = scroller.current as HTMLElement;
    const node = positionedNodes.find(
      ({ layerId }) => layerId !== undefined && layerId === selected,
    );
    view.scrollLeft = (width - view.clientWidth) / 2 + (node?.column ?? 0) * CELL_SIZE.x;
    const offset = node ? node.row * CELL_SIZE.y - view.scrollTop : 0;
    if (node && (offset < 0 || offset > VIEW_HEIGHT - CELL_SIZE.y)) scrollToRow(node.row);
  }, [selected, width, rowCount]);

  const overview = useMemo(
    () =>
      positionedNodes
        .filter(({ layerId }) => layerId !== undefined)
        .map(({ name, row, intensity }) => (
          <rect
            key={name}
            y={row}
            width={0.04 + 0.96 * intensity}
            height={Math.max(0.7, rowCount / VIEW_HEIGHT)}
            fill={color}
          />
        )),
    [positionedNodes, rowCount, color],
  );

  return (
    <div className={classes.frame} style={{ height: Math.min(VIEW_HEIGHT, height + 4) }}>
      <section
        ref={scroller}
        aria-label="Graph"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: scroll container
        tabIndex={0}
        className={classes.scroller}
        onScroll={(event) => setScrollTop(event.currentTarget.scrollTop)}
      >
        <div className={classes.sheet} style={{ width, height }}>
          <div className={classes.origin} style={{ top: MARGIN }}>
            <svg className={classes.edges} aria-hidden="true">
              {edges
                .filter(({ from, to }) => to.row >= firstRow && from.row <= lastRow)
                .map(({ key, from, to }) => (
                  <path key={key} d={getEdgePath(from, to, rowExtents)} />
                ))}
            </svg>
            {positionedNodes
              .filter(({ row }) => row >= firstRow && row <= lastRow)
              .map(({ name, title, subtitle, valueText, layerId, intensity, row, column }) => (
                <button
                  key={name}
                  type="button"
                  title={name}
                  className={classes.node}
                  disabled={layerId === undefined}
                  aria-pressed={layerId === selected}
                  onClick={() => select(layerId ?? null)}
                  style={{
                    ...NODE,
                    left: column * CELL_SIZE.x - NODE.width / 2,
                    top: row * CELL_SIZE.y,
                    background: `color-mix(in srgb, ${color} ${50 * intensity}%, var(--mantine-color-body))`,
                  }}
                >
                  <b>{title}</b>
                  <span>{valueText}</span>
                  <small dir="rtl">
                    <bdi dir="ltr">{subtitle}</bdi>
                  </small>
                </button>
              ))}
          </div>
        </div>
      </section>
      {height > VIEW_HEIGHT && (
        <svg
          className={classes.overview}
          viewBox={`0 0 1 ${rowCount}`}
          preserveAspectRatio="none"
          aria-hidden="true"
          onPointerDown={({ clientY, currentTarget }) =>
            scrollToRow(
              (rowCount * (clientY - currentTarget.getBoundingClientRect().top)) / VIEW_HEIGHT,
            )
          }
        >
          {overview}
          <rect
            y={scrollTop / CELL_SIZE.y}
            width={1}
            height={Math.max(VIEW_HEIGHT / CELL_SIZE.y, rowCount / 100)}
            fill="currentColor"
            opacity={0.16}
          />
        </svg>
      )}
    </div>
  );
}
