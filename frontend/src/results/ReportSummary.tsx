import { Alert, Text } from "@mantine/core";
import { CircleCheck, CircleHelp, CircleX, TriangleAlert } from "lucide-react";
import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { useMeasureLabel } from "../data/useSampleChoices";
import { useItems } from "../project/context";
import { Columns } from "../ui/Columns";
import {
  formatConditions,
  formatCount,
  formatInterval,
  formatMilliseconds,
  formatPercent,
  formatPoints,
  formatSpeedup,
} from "../ui/format";
import { Message } from "../ui/Message";
import { Stat } from "../ui/Stat";

interface Props {
  model: Api["Model"];
  report: Api["Report"];
  measured: Api["Measurement"];
}

const WARNING = { color: "yellow", icon: <TriangleAlert /> };

const ALERT_PROPS = {
  met: { color: "leaf", icon: <CircleCheck /> },
  missed: { color: "red", icon: <CircleX /> },
  undecided: { color: "yellow", icon: <CircleHelp /> },
  predicted: { color: "gray", icon: <CircleHelp /> },
  no_gain: WARNING,
};

const STOP_TEXT = {
  time_budget: "The search used up its time budget; a larger one may give a better result.",
  interrupt: "The search was stopped early.",
};

const DELIVERED_TEXT = {
  optimized: "of the prunable weights",
  plain_int8: "the result is plain int8",
  original: "the result is the original",
};

/** The report's warnings and verdict, then its headline metrics. */
export function ReportSummary({ model, report, measured }: Props) {
  const { quality, speedup, latency_ms, timing_problem } = measured;
  const measureLabel = useMeasureLabel(quality.measure);
  const dataset = useItems("dataset").items.find(
    ({ id }) => id === (model.eval_dataset_id ?? model.dataset_id),
  );
  const hasWarning = report.warnings.length > 0 || timing_problem !== null;
  // The summary starts with the warnings, which are set apart here.
  const verdictText = report.warnings.reduce(
    (text, warning) => text.replace(warning, ""),
    report.summary,
  );
  const plainInt8 = report.alternatives.find(({ model }) => model === "plain_int8");
  const speedupDetail = plainInt8
    ? `plain int8 reaches ${formatSpeedup(plainInt8.speedup)}`
    : "over the original in ONNX Runtime";
  const drop = quality.estimated_drop ?? quality.drop;
  return (
    <>
      <Alert
        {...(hasWarning && report.verdict === "met" ? WARNING : ALERT_PROPS[report.verdict])}
        role="status"
        py="sm"
      >
        {report.warnings.map((warning) => (
          <Text key={warning} size="sm" fw={620} mb={4}>
            <Message text={warning} />
          </Text>
        ))}
        <Message
          text={[verdictText.trim(), report.stopped && STOP_TEXT[report.stopped]]
            .filter(Boolean)
            .join(" ")}
        />
      </Alert>
      <Columns minWidth={180}>
        <Stat
          label="Speed-up"
          term="Speed-up"
          source={speedup === null ? undefined : "Measured"}
          value={speedup === null ? "Unknown" : formatSpeedup(speedup)}
          detail={speedup === null ? "the timings were unreliable" : speedupDetail}
        />
        <Stat
          label="Latency"
          term="Latency"
          source={timing_problem ? undefined : "Measured"}
          value={formatMilliseconds(latency_ms)}
          detail={`${timing_problem ? "unreliable; " : ""}in ${getEngineLabel(measured.runtime)} at ${formatConditions(measured.shapes, measured.cores)}`}
        />
        <Stat
          label="Quality drop"
          term="Quality drop"
          source="Measured"
          value={formatPoints(drop.value)}
          detail={`${measureLabel}, 95%: ${formatInterval(drop)}, on ${formatCount(quality.samples, "test sample")}${dataset ? ` of ${dataset.label}` : ""}`}
        />
        <Stat
          label="Sparsity"
          term="Sparsity"
          source="Measured"
          value={formatPercent(measured.sparsity)}
          detail={DELIVERED_TEXT[report.delivered]}
        />
      </Columns>
    </>
  );
}
