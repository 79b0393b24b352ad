import type { EChartsOption, LineSeriesOption } from "echarts";
import type { Api } from "../api/client";
import { Chart } from "../charts/Chart";
import { createTooltip, createXAxis, createYAxis, GRID_BELOW_LEGEND } from "../charts/options";
import { usePalette } from "../charts/palette";
import {
  formatCompact,
  formatCount,
  formatMilliseconds,
  formatNumber,
  formatPercent,
} from "../ui/format";

interface CurveProps {
  quantity: "time" | "loss";
  sparsities: number[];
  /** The values in float, in int8, and in int8 with blocks of 4. Unprofiled curves are empty. */
  curves: number[][];
  /** The half-width of the band around each curve. */
  spreads?: number[][];
}

const CURVE_NAMES = ["float", "int8", "int8, blocks of 4"];

export function SparsityCurve({ quantity, sparsities, curves, spreads = [] }: CurveProps) {
  const palette = usePalette();
  const [axisName, formatValue] =
    quantity === "time" ? ["Time", formatMilliseconds] : ["Loss", formatNumber];
  const colors = [palette[quantity], palette.int8, palette.rate];
  const lines = curves
    .map((values, index) => ({
      values,
      name: CURVE_NAMES[index],
      color: colors[index],
      spread: spreads[index] ?? [],
    }))
    .filter(({ values }) => values.length > 0);
  const toPoints = (values: number[]) => values.map((value, index) => [sparsities[index], value]);
  const option: EChartsOption = {
    grid: { top: lines.length > 1 ? GRID_BELOW_LEGEND.top : 10, right: 18 },
    legend: { show: lines.length > 1 },
    xAxis: { ...createXAxis("Sparsity", formatPercent), max: 1 },
    yAxis: { ...createYAxis(axisName, formatValue), splitNumber: 3 },
    tooltip: createTooltip("axis", (index) => [
      `At ${formatPercent(sparsities[index])}`,
      ...lines.map(
        ({ name, values, spread }) =>
          `${name}: ${formatValue(values[index])}${spread.length ? ` ± ${formatValue(spread[index])}` : ""}`,
      ),
    ]),
    series: lines.flatMap(({ name, color, values, spread }): LineSeriesOption[] => {
      const line = {
        type: "line",
        name,
        color,
        symbol: "circle",
        symbolSize: 5,
        data: toPoints(values),
      } as const;
      if (spread.length === 0) return [line];
      const lower = values.map((value, index) => Math.max(0, value - (spread[index] ?? 0)));
      const upper = values.map((value, index) => value + (spread[index] ?? 0));
      // The band is a closed outline: along the upper edge and back along the lower.
      const band = {
        type: "line",
        name,
        color,
        symbol: "none",
        lineStyle: { width: 0 },
        tooltip: { show: false },
      } as const;
      return [
        line,
        {
          ...band,
          areaStyle: { opacity: 0.2 },
          data: [...toPoints(upper), ...toPoints(lower).reverse()],
        },
      ];
    }),
  };
  return <Chart label={`${axisName} against sparsity`} option={option} height={160} />;
}

export function Histogram({ detail }: { detail: Api["LayerDetail"] }) {
  const palette = usePalette();
  const { histogram_edges: edges, histogram_counts: counts } = detail;
  const getBinCenter = (index: number) => ((edges[index] ?? 0) + (edges[index + 1] ?? 0)) / 2;
  const option: EChartsOption = {
    grid: { top: 10, right: 18 },
    xAxis: { ...createXAxis("Value", formatNumber), splitNumber: 4, splitLine: { show: false } },
    yAxis: {
      ...createYAxis("Non-zeros", formatCompact),
      splitNumber: 3,
      axisLine: { show: false },
    },
    tooltip: createTooltip("axis", (index) => [
      `${formatNumber(edges[index])} to ${formatNumber(edges[index + 1])}`,
      formatCount(counts[index] ?? 0, "weight"),
    ]),
    series: {
      type: "bar",
      color: palette.macs,
      barCategoryGap: 0,
      data: counts.map((count, index) => [getBinCenter(index), count]),
    },
  };
  return <Chart label="Histogram of the weights" option={option} height={150} />;
}
