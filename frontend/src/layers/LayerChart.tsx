import type { EChartsOption } from "echarts";
import { useMemo } from "react";
import { Chart } from "../charts/Chart";
import { createTooltip, createYAxis, GRID_BELOW_LEGEND } from "../charts/options";
import { type Palette, usePalette } from "../charts/palette";
import { useProject } from "../project/context";
import { useSelectedLayer } from "./useSelectedLayer";

export interface LayerSeries {
  name: string;
  color: keyof Omit<Palette, "series">;
  values: readonly (number | null | undefined)[];
}

interface Props {
  label: string;
  ids: readonly string[];
  /** Overlaid with the first series at the back, unless `sideBySide` is set. */
  series: readonly LayerSeries[];
  sideBySide?: boolean;
  axisName: string;
  formatValue: (value: number | null | undefined) => string;
  max?: number;
  height?: number;
}

const MAX_LAYERS_WITHOUT_ZOOM = 200;
const LABEL_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500];
const MAX_NAMED_LAYERS = 12;
const MAX_LABEL_LENGTH = 14;

/** Create the x axis of a per-layer chart, with a zoom slider if bars are too thin to click. */
export function createLayerAxis(names: readonly string[], palette: Palette) {
  const hasZoom = names.length > MAX_LAYERS_WITHOUT_ZOOM;
  const showNames =
    names.length <= MAX_NAMED_LAYERS && names.every(({ length }) => length <= MAX_LABEL_LENGTH);
  const data = names.map((name, index) => (showNames ? name : `${index + 1}`));
  const name = "Layers, from input to output";
  // Label round indexes. By default ECharts measures each label and selects 1, 38, 75.
  const step = showNames ? 1 : (LABEL_STEPS.find((step) => names.length / step <= 16) ?? 1000);
  const axisLabel = {
    fontSize: showNames ? 10 : 11,
    interval: (index: number) => index === 0 || (index + 1) % step === 0,
  };
  const slider = { type: "slider", height: 14, bottom: 6, showDataShadow: false } as const;
  return {
    xAxis: {
      type: "category",
      data,
      name,
      nameLocation: "middle",
      nameGap: 24,
      axisLabel,
    } as const,
    dataZoom: hasZoom
      ? [{ ...slider, brushSelect: false, showDetail: false, borderColor: palette.grid }]
      : [],
    bottom: hasZoom ? 26 : 4,
  };
}

export function createSelectionLine(index: number, palette: Palette) {
  return {
    silent: true,
    symbol: "none",
    label: { show: false },
    lineStyle: { color: palette.text, type: "dashed" as const },
    data: index < 0 ? [] : [{ xAxis: index }],
  };
}

/** A bar chart with one bar per layer. A click selects the layer. */
export function LayerChart({
  label,
  ids,
  series,
  sideBySide,
  axisName,
  formatValue,
  max,
  height = 220,
}: Props) {
  const { getLayerName } = useProject();
  const palette = usePalette();
  const [selected, select] = useSelectedLayer();
  const option = useMemo((): EChartsOption => {
    const { xAxis, dataZoom, bottom } = createLayerAxis(ids.map(getLayerName), palette);
    return {
      grid: { bottom, top: series.length > 1 ? GRID_BELOW_LEGEND.top : 14 },
      legend: { show: series.length > 1 },
      xAxis,
      yAxis: { ...createYAxis(axisName, formatValue), max, interval: max && max / 4 },
      dataZoom,
      tooltip: createTooltip("axis", (index) => [
        getLayerName(ids[index] ?? ""),
        ...series
          .filter(({ values }) => values[index] != null)
          .map(({ name, values }) => `${name}: ${formatValue(values[index])}`),
      ]),
      series: series.map(({ name, color, values }, seriesIndex) => ({
        type: "bar",
        name,
        color: palette[color],
        itemStyle: { opacity: color === "original" ? 0.45 : 1 },
        data: values.map((value) => value ?? Number.NaN),
        barGap: sideBySide ? 0 : "-100%",
        barCategoryGap: "20%",
        barMaxWidth: 48,
        barMinHeight: color === "int8" ? 3 : 0, // Keeps dense int8 layers visible.
        large: true,
        largeThreshold: MAX_LAYERS_WITHOUT_ZOOM,
        markLine: createSelectionLine(
          seriesIndex === 0 ? ids.indexOf(selected ?? "") : -1,
          palette,
        ),
      })),
    };
  }, [ids, series, sideBySide, axisName, formatValue, max, selected, palette, getLayerName]);
  return (
    <Chart
      label={label}
      option={option}
      height={height}
      onPlotClick={([x]) => select(ids[x] ?? null)}
    />
  );
}
