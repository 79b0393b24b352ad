import type { EChartsOption } from "echarts";
import { useMemo } from "react";
import { Chart } from "../charts/Chart";
import { createTooltip } from "../charts/options";
import { usePalette } from "../charts/palette";
import { createLayerAxis, createSelectionLine } from "../layers/LayerChart";
import { useSelectedLayer } from "../layers/useSelectedLayer";
import { useProject } from "../project/context";
import { formatNumber, formatPercent } from "../ui/format";
import {
  type Curves,
  findSparsityIndex,
  getLoss,
  type LayerCurves,
  SENSITIVITY_SPARSITY,
} from "./curves";

const SPARSITY_LEVELS = [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95];
const MAX_COLUMNS = 200;
const COLOR_SCALE_DECADES = 4;

export function LossHeatMap({
  curves: { layers, sparsities },
  int8,
}: {
  curves: Curves;
  int8: boolean;
}) {
  const { getLayerName } = useProject();
  const palette = usePalette();
  const [selected, select] = useSelectedLayer();
  // With more than MAX_COLUMNS layers, each column shows the most sensitive of `stride` layers.
  const stride = Math.ceil(layers.length / MAX_COLUMNS);
  const columns = useMemo(() => {
    const index = findSparsityIndex(sparsities, SENSITIVITY_SPARSITY);
    const getSensitivity = (layer: LayerCurves) => getLoss(layer, { index }) ?? 0;
    const groups = Map.groupBy(layers, (_, index) => Math.floor(index / stride)).values();
    return [...groups].map((group) =>
      group.reduce((a, b) => (getSensitivity(b) > getSensitivity(a) ? b : a)),
    );
  }, [layers, sparsities, stride]);
  const option = useMemo((): EChartsOption => {
    const cells = SPARSITY_LEVELS.flatMap((sparsity, row) => {
      const index = findSparsityIndex(sparsities, sparsity);
      return columns.flatMap((layer, column) => {
        const loss = getLoss(layer, { index, int8 });
        return loss === null ? [] : [{ id: layer.id, column, row, sparsity, loss }];
      });
    });
    const top = Math.log10(Math.max(1e-9, ...cells.map(({ loss }) => loss)));
    const bottom = top - COLOR_SCALE_DECADES;
    const { xAxis } = createLayerAxis(
      columns.map(({ id }) => getLayerName(id)),
      palette,
    );
    const getLastLayerNumber = (column: number) => Math.min(layers.length, (column + 1) * stride);
    const grouped = {
      data: columns.map((_, column) => getLastLayerNumber(column)),
      name: `Layers: the most sensitive of each ${stride}`,
    };
    return {
      grid: { top: 34 },
      xAxis: stride > 1 ? { ...xAxis, ...grouped } : xAxis,
      yAxis: {
        type: "category",
        data: SPARSITY_LEVELS.map(formatPercent),
        name: "Sparsity",
        nameLocation: "middle",
        nameGap: 40,
      },
      visualMap: {
        min: bottom,
        max: top,
        text: [formatNumber(10 ** top), `Loss ${formatNumber(10 ** bottom)}`],
        orient: "horizontal",
        top: -4,
        right: 4,
        itemWidth: 10,
        hoverLink: false,
        inRange: { color: [palette.grid, palette.loss] },
      },
      tooltip: createTooltip("item", (index) => {
        const { id = "", sparsity, loss } = cells[index] ?? {};
        return [getLayerName(id), `Loss at ${formatPercent(sparsity)}: ${formatNumber(loss)}`];
      }),
      series: {
        type: "heatmap",
        data: cells.map(({ column, row, loss }) => [
          column,
          row,
          Math.max(bottom, Math.log10(loss)),
        ]),
        progressive: 0, // Progressive rendering flickers on each selection.
        markLine: createSelectionLine(
          Math.floor(layers.findIndex(({ id }) => id === selected) / stride),
          palette,
        ),
      },
    };
  }, [layers, sparsities, columns, stride, int8, selected, palette, getLayerName]);
  return (
    <Chart
      label="Loss by layer and sparsity"
      option={option}
      height={290}
      onPlotClick={([x]) => select(columns[x]?.id ?? null)}
    />
  );
}
