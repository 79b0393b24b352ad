import { Alert, Badge } from "@mantine/core";
import type { EChartsOption } from "echarts";
import { CircleCheck, CircleX } from "lucide-react";
import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { Chart } from "../charts/Chart";
import { createDecadeAxis } from "../charts/decadeAxis";
import { createTooltip, createYAxis, GRID_BELOW_LEGEND } from "../charts/options";
import { usePalette } from "../charts/palette";
import { Term } from "../glossary/Term";
import { createLayerAxis, createSelectionLine } from "../layers/LayerChart";
import { useSelectedLayer } from "../layers/useSelectedLayer";
import { type Column, DataTable } from "../ui/DataTable";
import { formatCount, formatNumber, formatPercent } from "../ui/format";
import { Notes } from "../ui/Notes";
import { createNumberColumn } from "../ui/numericColumns";
import { Panel } from "../ui/Panel";

type Difference = Api["Difference"];

const columns: Column<Difference>[] = [
  { title: "Tensor", renderCell: ({ tensor }) => <span title={tensor}>{tensor}</span> },
  { title: "Operator", width: 110, renderCell: ({ op_type }) => op_type },
  {
    title: "Result",
    width: 96,
    sortBy: ({ matches }) => Number(matches),
    renderCell: ({ matches, problem }) => (
      <Badge color={matches ? "leaf" : "red"} title={problem ?? undefined}>
        {matches ? "matches" : "differs"}
      </Badge>
    ),
  },
  createNumberColumn("Max abs. error", (row) => row.max_absolute_error, formatNumber, 110),
  createNumberColumn("Relative error", (row) => row.relative_error, formatNumber, 114),
  createNumberColumn("Values that differ", (row) => row.mismatched_share, formatPercent, 134),
];

const addRowIds = (differences: Difference[]) =>
  differences.map((difference) => ({ ...difference, id: difference.tensor }));

export function ComparisonView({ comparison }: { comparison: Api["Comparison"] }) {
  const {
    matches,
    outputs,
    layers,
    first_divergence: firstDivergence,
    runs,
    engine_a,
    engine_b,
    notes,
  } = comparison;
  const [selected, select] = useSelectedLayer();
  const alertProps = matches
    ? { color: "leaf", icon: <CircleCheck />, title: "The outputs match" }
    : { color: "red", icon: <CircleX />, title: "The outputs differ" };
  const [{ atol, rtol } = {} as Partial<Difference>] = outputs;
  return (
    <>
      <Alert {...alertProps} role="status" py="sm">
        In {[...new Set([engine_a, engine_b])].map(getEngineLabel).join(" and ")}, over{" "}
        {formatCount(runs, "run")}.
        {firstDivergence &&
          ` The first to diverge is ${firstDivergence.node ?? firstDivergence.tensor}${firstDivergence.layer ? `, with the weight ${firstDivergence.layer}` : ""}.`}
        {outputs.map(({ tensor, problem }) => problem && ` ${tensor}: ${problem}`)}
      </Alert>
      {layers.length > 0 && (
        <Panel
          title="Error by layer"
          hint="The norm of the difference divided by the norm of the reference, for each tensor that both sides compute."
        >
          <ErrorChart layers={layers} />
        </Panel>
      )}
      <Panel
        title="Outputs"
        hint={
          <>
            <Term name="Tolerance" />: {formatNumber(atol)} absolute, {formatNumber(rtol)} relative.
          </>
        }
      >
        <DataTable label="Compared outputs" rows={addRowIds(outputs)} columns={columns} />
        <Notes notes={notes} />
      </Panel>
      {layers.length > 0 && (
        <Panel title="Intermediate tensors">
          <DataTable
            label="Compared tensors"
            rows={addRowIds(layers)}
            columns={columns}
            selected={layers.find(({ layer }) => layer && layer === selected)?.tensor}
            onSelect={(id) => select(layers.find(({ tensor }) => tensor === id)?.layer ?? null)}
          />
        </Panel>
      )}
    </>
  );
}

function ErrorChart({ layers }: { layers: Difference[] }) {
  const palette = usePalette();
  const [selected, select] = useSelectedLayer();
  const { xAxis, dataZoom, bottom } = createLayerAxis(
    layers.map(({ tensor }) => tensor),
    palette,
  );
  const axis = createDecadeAxis(layers.map(({ relative_error }) => relative_error));
  const errors = layers.map(({ relative_error }) => axis.toPosition(relative_error));
  const createScatterSeries = (name: string, color: string, matching: boolean) =>
    ({
      type: "scatter",
      name,
      color,
      symbolSize: layers.length > 200 ? 4 : 8,
      itemStyle: { opacity: 1 },
      large: true,
      largeThreshold: 200,
      data: errors.map((error, index) =>
        layers[index]?.matches === matching ? error : Number.NaN,
      ),
    }) as const;
  const option: EChartsOption = {
    grid: { ...GRID_BELOW_LEGEND, bottom },
    legend: {},
    xAxis: { ...xAxis, name: "Tensors, from input to output", axisLine: { onZero: false } },
    yAxis: { ...createYAxis("Relative error (log scale)", axis.formatTick), ...axis.range },
    dataZoom,
    tooltip: createTooltip("axis", (index) => {
      const { node, tensor = "", relative_error, problem } = layers[index] ?? {};
      return [node ?? tensor, problem ?? `Relative error: ${formatNumber(relative_error)}`];
    }),
    series: [
      {
        type: "line",
        data: errors,
        color: palette.original,
        symbol: "none",
        lineStyle: { width: 1 },
        markLine: createSelectionLine(
          layers.findIndex(({ layer }) => layer && layer === selected),
          palette,
        ),
      },
      createScatterSeries("Within tolerance", palette.sparsity, true),
      createScatterSeries("Differs", palette.loss, false),
    ],
  };
  return (
    <Chart
      label="Error by layer"
      option={option}
      height={260}
      onPlotClick={([x]) => select(layers[x]?.layer ?? null)}
    />
  );
}
