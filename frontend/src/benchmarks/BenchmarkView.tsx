import { Table } from "@mantine/core";
import type { EChartsOption } from "echarts";
import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { BarList } from "../charts/BarList";
import { Chart } from "../charts/Chart";
import { createTooltip, createYAxis } from "../charts/options";
import { usePalette } from "../charts/palette";
import { useMeasureLabel } from "../data/useSampleChoices";
import { Columns } from "../ui/Columns";
import { type Column, DataTable } from "../ui/DataTable";
import {
  formatCompact,
  formatCount,
  formatInteger,
  formatInterval,
  formatMilliseconds,
  formatNumber,
  formatPoints,
  formatSeconds,
  formatSpeedup,
} from "../ui/format";
import { Notice } from "../ui/Notice";
import { createNumberColumn } from "../ui/numericColumns";
import { Panel } from "../ui/Panel";

/** A series is one model on one engine. It has the same color in all charts. */
type Row = Api["Timing"] & { id: string; seriesName: string; color: string };

const getUniqueValues = <Value,>(values: Value[]) => [...new Set(values)];
const getSeriesName = ({ model, engine }: Api["Timing"] | Api["ModelScore"]) =>
  `${model} on ${getEngineLabel(engine)}`;
const createPercentileColumn = (title: string, name: keyof Api["Latencies"]): Column<Row> => ({
  ...createNumberColumn(title, ({ latency }) => latency?.[name], formatMilliseconds, 82),
  term: "Percentile",
});

const columns: Column<Row>[] = [
  {
    title: "Model",
    sortBy: ({ model }) => model,
    renderCell: ({ model }) => <span title={model}>{model}</span>,
  },
  {
    title: "Engine",
    term: "Engine",
    width: 124,
    sortBy: ({ engine }) => engine,
    renderCell: ({ engine }) => getEngineLabel(engine),
  },
  {
    ...createNumberColumn("Batch", ({ batch_size }) => batch_size, formatInteger, 62),
    term: "Batch size",
  },
  { ...createNumberColumn("Cores", ({ cores }) => cores, formatInteger, 62), term: "Cores" },
  {
    ...createNumberColumn("Streams", ({ streams }) => streams, formatInteger, 72),
    hideWhenNarrow: true,
  },
  createPercentileColumn("p50", "median_ms"),
  createPercentileColumn("p90", "p90_ms"),
  createPercentileColumn("p95", "p95_ms"),
  createPercentileColumn("p99", "p99_ms"),
  {
    ...createNumberColumn(
      "Samples/s",
      ({ items_per_second }) => items_per_second,
      formatNumber,
      94,
    ),
    term: "Throughput",
  },
  createNumberColumn("Start-up", ({ load_seconds }) => load_seconds, formatSeconds, 82),
];

export function BenchmarkView({
  benchmark: { timings, scores, cpu, notes },
}: {
  benchmark: Api["Benchmark"];
}) {
  const { series } = usePalette();
  const seriesNames = getUniqueValues(timings.map(getSeriesName));
  const rows = timings.map((timing, index): Row => {
    const seriesName = getSeriesName(timing);
    return {
      ...timing,
      id: `${index}`,
      seriesName,
      color: series[seriesNames.indexOf(seriesName) % series.length] as string,
    };
  });
  const timedRows = rows.filter(({ latency }) => latency);
  const batchSize = Math.min(...timedRows.map((row) => row.batch_size));
  const cores = Math.max(...timedRows.map((row) => row.cores));
  const errorMessages = getUniqueValues(
    rows.filter((row) => row.problem).map((row) => `${row.seriesName}: ${row.problem}`),
  );
  const headlineRows = timedRows.filter(
    (row) => row.batch_size === batchSize && row.cores === cores,
  );
  const reference = headlineRows.find(({ engine }) => engine === "onnxruntime") ?? headlineRows[0];
  const bars = headlineRows.map(({ seriesName, latency, color, warning }) => {
    const ms = latency?.median_ms ?? 0;
    const speedup =
      warning || reference?.warning
        ? "unreliable"
        : formatSpeedup((reference?.latency?.median_ms ?? 0) / ms);
    return { label: seriesName, value: ms, text: `${formatMilliseconds(ms)} · ${speedup}`, color };
  });
  const warnings = getUniqueValues(
    rows.filter((row) => row.warning).map((row) => `${row.seriesName}: ${row.warning}`),
  );
  return (
    <>
      {warnings.length > 0 && (
        <Notice kind="warning" title="Some timings are unreliable">
          {warnings.join("\n")}
        </Notice>
      )}
      {errorMessages.length > 0 && (
        <Notice kind="warning" title="Some cases could not be timed">
          {errorMessages.join("\n")}
        </Notice>
      )}
      {bars.length > 0 && (
        <Panel
          title="Latency"
          hint={`The measured median at batch ${batchSize}, on ${formatCount(cores, "core")}, with the speed-up over ${reference?.seriesName}.`}
        >
          <BarList bars={bars} />
        </Panel>
      )}
      {scores.length > 0 && <ScoreTable scores={scores} />}
      {timedRows.length > bars.length && (
        <Columns>
          <ScalingChart
            axis="Batch size"
            field="batch_size"
            hint={`On ${formatCount(cores, "core")}.`}
            rows={timedRows.filter((row) => row.cores === cores)}
          />
          <ScalingChart
            axis="Cores"
            field="cores"
            hint={`At batch ${batchSize}.`}
            rows={timedRows.filter((row) => row.batch_size === batchSize)}
          />
        </Columns>
      )}
      <Panel title="All timings" hint={[`CPU: ${cpu}.`, ...notes].join(" ")}>
        <DataTable label="All timings" rows={rows} columns={columns} />
      </Panel>
    </>
  );
}

function ScoreTable({ scores }: { scores: Api["ModelScore"][] }) {
  const { measure, samples } = (scores[0] as Api["ModelScore"]).quality;
  const measureLabel = useMeasureLabel(measure);
  const body = scores.map((score) => {
    const { changed, drop } = score.quality;
    return [
      getSeriesName(score),
      changed.value.toFixed(1),
      formatPoints(drop.value),
      formatInterval(drop),
    ];
  });
  return (
    <Panel
      title="Quality"
      hint={`Measured on ${formatCount(samples, "sample")} not used for calibration, against the first model in ONNX Runtime.`}
    >
      <Table
        data={{
          head: ["Model", measureLabel, "Drop", "95% interval of the drop"],
          body,
        }}
      />
    </Panel>
  );
}

interface ScalingProps {
  axis: string;
  field: "batch_size" | "cores";
  hint: string;
  rows: Row[];
}

function ScalingChart({ axis, field, hint, rows }: ScalingProps) {
  const axisValues = getUniqueValues(rows.map((row) => row[field])).sort((a, b) => a - b);
  if (axisValues.length < 2) return null;
  const title = `Throughput by ${axis.toLowerCase()}`;
  const option: EChartsOption = {
    xAxis: { type: "category", data: axisValues, name: axis, nameLocation: "middle", nameGap: 26 },
    yAxis: createYAxis("Samples per second", formatCompact),
    tooltip: createTooltip("axis", (index) => [
      `${axis}: ${axisValues[index]}`,
      ...rows
        .filter((row) => row[field] === axisValues[index])
        .map((row) => `${row.seriesName}: ${formatNumber(row.items_per_second)}`),
    ]),
    series: [...Map.groupBy(rows, (row) => row.seriesName)].map(([name, seriesRows]) => ({
      type: "line",
      name,
      color: seriesRows[0]?.color,
      symbol: "circle",
      symbolSize: 7,
      data: axisValues.map(
        (axisValue) =>
          seriesRows.find((row) => row[field] === axisValue)?.items_per_second ?? Number.NaN,
      ),
    })),
  };
  return (
    <Panel title={title} hint={`${hint} The colours are those above.`}>
      <Chart label={title} option={option} />
    </Panel>
  );
}
