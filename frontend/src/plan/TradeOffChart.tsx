import type { EChartsOption } from "echarts";
import { useMemo } from "react";
import type { Api } from "../api/client";
import { Chart } from "../charts/Chart";
import { createTooltip, createXAxis, createYAxis, GRID_BELOW_LEGEND } from "../charts/options";
import { type Palette, usePalette } from "../charts/palette";
import { createSymlogAxis } from "../charts/symlogAxis";
import { formatNumber, formatPoints } from "../ui/format";
import { GOAL_KINDS, type Goal, getCurveAxis, getGoalAtPosition, type Prediction } from "./goals";

interface Props {
  goal: Goal;
  onChange: (goal: Goal) => void;
  points: readonly Prediction[];
  predicted: Prediction;
  /** Optimized models with measured speed and quality. */
  results: readonly Api["Model"][];
}

export function TradeOffChart({ goal, onChange, points, predicted, results }: Props) {
  const palette = usePalette();
  const { metric } = getCurveAxis(goal, points);
  // A drag changes the goal twice as often as the prediction, and only the latter is drawn.
  const option = useMemo(
    () => createOption({ points, predicted, results }, metric, palette),
    [points, predicted, results, metric, palette],
  );
  return (
    <Chart
      label="Speed against quality"
      option={option}
      height={320}
      onDrag={([x]) => onChange(getGoalAtPosition(goal, points, x))}
    />
  );
}

function createOption(
  { points, predicted, results }: Pick<Props, "points" | "predicted" | "results">,
  metric: "sparsity" | "speedup",
  palette: Palette,
): EChartsOption {
  const hasDrop = points.some(({ drop }) => drop !== null);
  // NaN leaves a gap where the profiles predict nothing.
  const getCost = (point: Prediction) => (hasDrop ? point.drop : point.loss) ?? Number.NaN;
  const measured = results.flatMap(({ name, outcome }) =>
    hasDrop && outcome?.[metric] != null
      ? [{ name, x: outcome[metric], drop: outcome.quality_drop }]
      : [],
  );
  const costs = [0, ...points.map(getCost), ...measured.map(({ drop }) => drop)].filter(
    Number.isFinite,
  );
  const maxCost = Math.max(...costs);
  const scale = createSymlogAxis(hasDrop ? 0.5 : maxCost / 300 || 1, Math.min(...costs), maxCost);
  const toCoordinates = (point: Prediction) => [
    point[metric] ?? 0,
    scale.toPosition(getCost(point)),
  ];
  const [handleX, handleY] = toCoordinates(predicted);
  const formatX = GOAL_KINDS[metric].formatValue;
  const formatY = hasDrop ? formatPoints : formatNumber;
  const axisY = createYAxis(hasDrop ? "Quality drop" : "Loss", (y) => formatY(scale.toValue(y)));
  const axisX = createXAxis(
    metric === "speedup" ? "Speed-up over the original in ONNX Runtime" : "Sparsity",
    metric === "speedup" ? (x) => `${formatNumber(x)}×` : formatX,
  );
  const xs = [
    ...[...points, predicted].map((point) => point[metric] ?? 0),
    ...measured.map(({ x }) => x),
  ];
  return {
    grid: { ...GRID_BELOW_LEGEND, right: 24 },
    legend: { data: ["Predicted", "Measured"], selectedMode: false },
    xAxis: {
      ...axisX,
      min: Math.floor(Math.min(...xs) * 10) / 10,
      max: Math.ceil(Math.max(...xs) * 10) / 10,
      axisLabel: { ...axisX.axisLabel, showMaxLabel: false },
      axisLine: { onZero: false },
    },
    yAxis: {
      ...axisY,
      inverse: true,
      min: scale.ticks[0],
      max: scale.ticks.at(-1),
      axisLine: { onZero: false },
      axisTick: { customValues: scale.ticks },
      axisLabel: { ...axisY.axisLabel, customValues: scale.ticks },
    },
    tooltip: createTooltip("item", (index) => {
      const { name = "", x, drop } = measured[index] ?? {};
      return [name, `Measured: ${formatX(x)}, with a drop of ${formatY(drop)}`];
    }),
    series: [
      {
        id: "curve",
        type: "line",
        name: "Predicted",
        data: points.map(toCoordinates),
        color: palette.time,
        symbol: "none",
        silent: true,
        lineStyle: { width: 2.5 },
        areaStyle: { origin: "end", opacity: 0.08 },
      },
      {
        id: "measured",
        type: "scatter",
        name: "Measured",
        data: measured.map(({ x, drop }) => [x, scale.toPosition(drop)]),
        color: palette.sparsity,
        symbol: "diamond",
        symbolSize: 15,
        itemStyle: { opacity: 1 },
        z: 4,
      },
      {
        id: "handle",
        type: "scatter",
        data: [toCoordinates(predicted)],
        symbolSize: 18,
        cursor: "ew-resize",
        tooltip: { show: false },
        z: 3,
        itemStyle: {
          color: palette.surface,
          borderColor: palette.time,
          borderWidth: 4,
          opacity: 1,
        },
        markLine: {
          silent: true,
          symbol: "none",
          precision: 6,
          label: { show: false },
          lineStyle: { color: palette.time, type: "dashed", opacity: 0.6 },
          data: [{ xAxis: handleX }, ...(Number.isFinite(handleY) ? [{ yAxis: handleY }] : [])],
        },
      },
    ],
  };
}
