import type { EChartsOption } from "echarts";
import { Chart } from "../charts/Chart";
import { createDecadeAxis } from "../charts/decadeAxis";
import { createTooltip, createXAxis, createYAxis } from "../charts/options";
import { usePalette } from "../charts/palette";
import { useSelectedLayer } from "../layers/useSelectedLayer";
import { useProject } from "../project/context";
import { formatMilliseconds, formatNumber } from "../ui/format";
import { getLoss, getTime, type LayerCurves, type LayerSetting } from "./curves";

interface Props {
  layers: readonly LayerCurves[];
  setting: LayerSetting;
}

export function GainLossChart({ layers, setting }: Props) {
  const { getLayerName } = useProject();
  const palette = usePalette();
  const [selected, select] = useSelectedLayer();
  const points = layers.flatMap((layer) => {
    const [ms, loss] = [getTime(layer, setting), getLoss(layer, setting)];
    return ms === null || loss === null
      ? []
      : [{ id: layer.id, gain: (layer.ms[0] ?? ms) - ms, loss }];
  });
  const axis = createDecadeAxis(points.map(({ loss }) => loss));
  const toCoordinates = ({ gain, loss }: (typeof points)[number]) => [gain, axis.toPosition(loss)];
  const option: EChartsOption = {
    grid: { right: 24 },
    xAxis: { ...createXAxis("Time saved", formatMilliseconds), axisLine: { onZero: false } },
    yAxis: {
      ...createYAxis("Loss (log scale)", axis.formatTick),
      ...axis.range,
      axisLine: { show: false },
    },
    tooltip: createTooltip("item", (index) => {
      const { id = "", gain, loss } = points[index] ?? {};
      return [getLayerName(id), `Saves ${formatMilliseconds(gain)}`, `Loss ${formatNumber(loss)}`];
    }),
    series: [
      {
        type: "scatter",
        data: points.map(toCoordinates),
        color: palette.sparsity,
        large: true,
        largeThreshold: 200,
        symbolSize: points.length > 200 ? 5 : 10,
      },
      {
        type: "scatter",
        data: points.filter(({ id }) => id === selected).map(toCoordinates),
        silent: true,
        symbolSize: 18,
        itemStyle: { color: "transparent", borderColor: palette.text, borderWidth: 2 },
      },
    ],
  };
  return (
    <Chart
      label="Gain against loss"
      option={option}
      height={290}
      onMarkClick={(_, index) => select(points[index]?.id ?? null)}
    />
  );
}
