import type { EChartsOption } from "echarts";
import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { Chart } from "../charts/Chart";
import { createTooltip, createXAxis, createYAxis, GRID_BELOW_LEGEND } from "../charts/options";
import { usePalette } from "../charts/palette";
import { formatInterval, formatNumber, formatScore, formatSpeedup } from "../ui/format";
import { setSearchParameters } from "../ui/useSearchParameter";

interface Props {
  group: Api["LeaderboardGroup"];
  measureLabel: string;
  selectedId: string;
}

const SERIES = [
  { role: "original", name: "Original", color: "original", symbol: "circle" },
  { role: "baseline", name: "Plain int8", color: "int8", symbol: "rect" },
  { role: "result", name: "Results", color: "sparsity", symbol: "diamond" },
] as const;

/** Speed-up against quality, with 95% intervals. Entries without a reliable timing are omitted. */
export function LeaderboardChart({ group, measureLabel, selectedId }: Props) {
  const palette = usePalette();
  const points = group.entries.flatMap(({ speedup, quality, ...entry }) =>
    speedup !== null && quality ? [{ ...entry, speedup, quality }] : [],
  );
  const pointsBySeries = SERIES.map(({ role }) => points.filter((point) => point.role === role));
  // The axis may be padded beyond 100 points, which most measures cannot exceed.
  const maxLabel = Math.max(100, ...points.map(({ quality }) => quality.high));
  const option: EChartsOption = {
    grid: { ...GRID_BELOW_LEGEND, right: 20 },
    legend: { selectedMode: false, itemHeight: 11, itemWidth: 11 },
    xAxis: {
      ...createXAxis("Speed-up over the original in ONNX Runtime", (x) => `${formatNumber(x)}×`),
      min: 0,
      boundaryGap: [0, "5%"],
    },
    yAxis: {
      ...createYAxis(measureLabel, (y) => (y > maxLabel ? "" : `${Number(y.toFixed(2))}`)),
      scale: true,
    },
    tooltip: createTooltip("item", (index, seriesIndex) => {
      const {
        label = "",
        runtime = "",
        speedup,
        quality,
      } = pointsBySeries[seriesIndex]?.[index] ?? {};
      return [
        label,
        `${formatSpeedup(speedup)} in ${getEngineLabel(runtime)}`,
        `${measureLabel}: ${formatScore(quality?.value)} (${quality && formatInterval(quality)})`,
      ];
    }),
    series: [
      ...SERIES.map(({ name, color, symbol }, seriesIndex) => ({
        type: "scatter" as const,
        name: pointsBySeries[seriesIndex]?.length ? name : undefined,
        color: palette[color],
        symbol,
        symbolSize: symbol === "diamond" ? 17 : 12,
        z: 3,
        data: pointsBySeries[seriesIndex]?.map(({ speedup, quality, model_id }) => ({
          value: [speedup, quality.value],
          itemStyle: {
            opacity: 1,
            borderColor: palette.text,
            borderWidth: model_id === selectedId ? 2 : 0,
          },
        })),
      })),
      // One line series per role draws its error bars; NaN separates them.
      ...SERIES.map(({ color }, seriesIndex) => ({
        type: "line" as const,
        color: palette[color],
        symbol: "none",
        silent: true,
        lineStyle: { width: 1.5, opacity: 0.6 },
        data: pointsBySeries[seriesIndex]?.flatMap(({ speedup, quality }) =>
          [quality.low, quality.high, Number.NaN].map((y) => [speedup, y]),
        ),
      })),
    ],
  };
  function selectResult(seriesIndex: number, index: number) {
    const point = pointsBySeries[seriesIndex]?.[index];
    if (point?.role === "result") setSearchParameters({ model: point.model_id });
  }
  return (
    <Chart
      label="Leaderboard: speed against quality"
      option={option}
      height={220}
      onMarkClick={selectResult}
    />
  );
}
