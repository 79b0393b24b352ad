import { Table } from "@mantine/core";
import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { BarList } from "../charts/BarList";
import { usePalette } from "../charts/palette";
import { useMeasureLabel } from "../data/useSampleChoices";
import { Term } from "../glossary/Term";
import { SparsityByLayer } from "../plan/SparsityByLayer";
import { Columns } from "../ui/Columns";
import { DescriptionList } from "../ui/DescriptionList";
import {
  capitalize,
  formatConditions,
  formatCount,
  formatDuration,
  formatInteger,
  formatInterval,
  formatMilliseconds,
  formatNumber,
  formatPercent,
  formatPoints,
  formatScore,
  formatSpeedup,
} from "../ui/format";
import { Notes } from "../ui/Notes";
import { Panel } from "../ui/Panel";
import { ROLE_LABELS } from "./describeOutcome";

interface Props {
  report: Api["Report"];
  measured: Api["Measurement"];
}

export function ReportDetails({ report, measured }: Props) {
  return (
    <>
      <Columns minWidth={440}>
        <LatencyPanel report={report} measured={measured} />
        <QualityPanel measured={measured} />
      </Columns>
      {report.delivered === "optimized" && <SparsityByLayer layers={report.plan.layers} />}
      <SearchPanel report={report} />
    </>
  );
}

function LatencyPanel({ report, measured }: Props) {
  const palette = usePalette();
  const bars = measured.latencies.map(({ model, runtime, ms, spread_ms }) => ({
    label: `${ROLE_LABELS[model]} in ${getEngineLabel(runtime)}`,
    value: ms,
    text: `${formatMilliseconds(ms)} ± ${formatMilliseconds(spread_ms)}`,
    color:
      model === report.delivered && runtime === measured.runtime ? palette.time : palette.original,
  }));
  const hint = `At ${formatConditions(measured.shapes, measured.cores)}. CPU: ${measured.cpu}.`;
  return (
    <Panel
      title="Speed"
      hint={measured.timing_problem ? `${hint} Unreliable: ${measured.timing_problem}.` : hint}
    >
      <BarList bars={bars} />
    </Panel>
  );
}

function formatScoreChange({ original, changed }: Api["Quality"]): string {
  return `${formatScore(original.value)} → ${formatScore(changed.value)} (${formatInterval(changed)})`;
}

function QualityPanel({ measured: { quality, onnxruntime_quality } }: Pick<Props, "measured">) {
  const measureLabel = useMeasureLabel(quality.measure);
  const secondaryScores = quality.secondary.map(({ name, original, changed }) => [
    capitalize(name),
    `${formatNumber(original)} → ${formatNumber(changed)}`,
  ]);
  const hint = (
    <>
      On {formatCount(quality.samples, "test sample")}, with the{" "}
      <Term name="Confidence interval">95% interval</Term>.
      {quality.labelled === false && " The original's answers are the reference."}
    </>
  );
  return (
    <Panel title="Quality" hint={hint}>
      <DescriptionList
        entries={{
          Output: quality.output,
          [measureLabel]: formatScoreChange(quality),
          "Counted drop":
            quality.estimated_drop &&
            `${formatPoints(quality.drop.value)} (${formatInterval(quality.drop)}); the headline is an estimate with lower variance`,
          "In ONNX Runtime": onnxruntime_quality && formatScoreChange(onnxruntime_quality),
          ...Object.fromEntries(secondaryScores),
          "Agreement with the original":
            quality.agreement !== null &&
            quality.labelled !== false &&
            formatScore(quality.agreement),
          Loss: formatNumber(quality.loss),
        }}
      />
    </Panel>
  );
}

function SearchPanel({ report: { samples, trials, seconds, notes, plan } }: Pick<Props, "report">) {
  const body = trials.map(({ sparsity, speedup, drop, loss }, index) => [
    index + 1,
    formatPercent(sparsity),
    formatSpeedup(speedup),
    formatPoints(drop),
    formatNumber(loss),
  ]);
  const sentences = [
    `It took ${formatDuration(seconds)}.`,

    samples &&
      `Samples: ${formatInteger(samples.fit)} for calibration, ${formatInteger(samples.choose)} for validation and ${formatInteger(samples.report)} for the test.`,
    plan.predicted?.speedup &&
      `Predicted: ${formatSpeedup(plan.predicted.speedup)} with a drop of ${formatPoints(plan.predicted.drop)}.`,
  ];
  return (
    <Panel title="How it was made" hint={sentences.filter(Boolean).join(" ")}>
      {trials.length > 1 && (
        <Table
          data={{ head: ["Trial", "Sparsity", "Speed-up", "Validation drop", "Loss"], body }}
        />
      )}
      <Notes notes={notes} />
    </Panel>
  );
}
