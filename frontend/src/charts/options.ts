/** ECharts option fragments shared by the charts. */

type Formatter = (value: number) => string;

export function createXAxis(name: string, formatTick: Formatter) {
  const axisLabel = { formatter: (value: number) => formatTick(value) };
  return { type: "value", name, nameLocation: "middle", nameGap: 26, axisLabel } as const;
}

export function createYAxis(name: string, formatTick: Formatter) {
  return { ...createXAxis(name, formatTick), nameGap: 44, splitNumber: 4 } as const;
}

/** Build a tooltip from text nodes: ECharts parses strings as HTML, and names are user input. */
export function createTooltipElement(title: string, lines: readonly string[]): HTMLElement {
  const container = document.createElement("div");
  container.style.cssText = "max-width: 340px; white-space: pre-line; overflow-wrap: anywhere";
  const heading = document.createElement("b");
  heading.textContent = title;
  container.append(heading, `\n${lines.join("\n")}`);
  return container;
}

interface Mark {
  dataIndex: number;
  seriesIndex?: number;
}

/** Create a tooltip for the hovered point ("item") or the nearest one along the axis ("axis"). */
export function createTooltip(
  trigger: "item" | "axis",
  describe: (dataIndex: number, seriesIndex: number) => readonly [title: string, ...string[]],
) {
  return {
    trigger,
    formatter(marks: Mark | Mark[]) {
      const mark = [marks].flat()[0] as Mark;
      const [title, ...lines] = describe(mark.dataIndex, mark.seriesIndex ?? 0);
      return createTooltipElement(title, lines);
    },
  };
}

export const GRID_BELOW_LEGEND = { top: 32 };
