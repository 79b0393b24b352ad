import { RangeSlider } from "@mantine/core";
import type { EChartsOption } from "echarts";
import type { Api } from "../api/client";
import { Chart } from "../charts/Chart";
import { createTooltip, createXAxis, createYAxis } from "../charts/options";
import { usePalette } from "../charts/palette";
import { formatNumber, formatPercent } from "../ui/format";
import { getSliderStep, type Schedule, setPruningRange } from "./schedules";

interface Props {
  schedule: Schedule;
  curve: readonly Api["SchedulePoint"][];
  onChange: (schedule: Schedule) => void;
}

// Fixed margins align the slider thumbs with the phase boundaries.
const MARGIN = { left: 58, right: 66 };
const SLIDER_INSET = 8;

export function Timeline({ schedule, curve, onChange }: Props) {
  const palette = usePalette();
  const { epochs, pruning_start: start, pruning_end: end, transfer } = schedule;
  const hasRate = curve.some((point) => point.learning_rate != null);
  const createPhaseArea = (name: string, from: number, to: number, opacity: number) =>
    [
      {
        name: (to - from) / epochs > 0.13 ? name : "",
        xAxis: from,
        itemStyle: { color: palette.sparsity, opacity },
      },
      { xAxis: to },
    ] satisfies [object, object];
  const createLineSeries = (
    name: string,
    color: string,
    getValue: (point: Api["SchedulePoint"]) => number | null,
  ) =>
    ({
      type: "line",
      name,
      color,
      symbol: "none",
      data: curve.map((point) => [point.epoch, getValue(point)]),
    }) as const;
  const option: EChartsOption = {
    grid: { ...MARGIN, top: 24, bottom: 42, outerBoundsMode: "none" },
    xAxis: { ...createXAxis("Epoch", formatNumber), max: epochs, splitLine: { show: false } },
    yAxis: [
      {
        ...createYAxis("Sparsity", formatPercent),
        max: 1,
        interval: 0.25,
        nameTextStyle: { color: palette.sparsity },
      },
      {
        ...createYAxis("Learning rate", formatNumber),
        show: hasRate,
        nameGap: 50,
        splitLine: { show: false },
        nameTextStyle: { color: palette.rate },
      },
    ],
    tooltip: createTooltip("axis", (index) => {
      const { epoch, sparsity, learning_rate } = curve[index] ?? {};
      return [
        `Epoch ${formatNumber(epoch)}`,
        `Sparsity: ${formatPercent(sparsity)}`,
        `Learning rate: ${formatNumber(learning_rate)}`,
      ];
    }),
    series: [
      {
        ...createLineSeries("Sparsity", palette.sparsity, (point) => point.sparsity),
        markArea: {
          silent: true,
          label: { color: palette.label, fontSize: 11, opacity: 1 },
          data: transfer
            ? [createPhaseArea("Fixed masks", 0, epochs, 0)]
            : [
                createPhaseArea("Stabilise", 0, start, 0),
                createPhaseArea("Prune", start, end, 0.1),
                createPhaseArea("Fine-tune", end, epochs, 0),
              ],
        },
      },
      {
        ...createLineSeries("Learning rate", palette.rate, (point) => point.learning_rate),
        yAxisIndex: 1,
      },
    ],
  };
  const step = getSliderStep(epochs);
  return (
    <div>
      <Chart label="Sparsity and learning rate by epoch" option={option} height={230} />
      {!transfer && (
        <RangeSlider
          ml={MARGIN.left - SLIDER_INSET}
          mr={MARGIN.right - SLIDER_INSET}
          thumbFromLabel="Start of pruning"
          thumbToLabel="End of pruning"
          max={epochs}
          step={step}
          minRange={step}
          value={[start, end]}
          onChange={([from, to]) => onChange(setPruningRange(schedule, from, to))}
        />
      )}
    </div>
  );
}
