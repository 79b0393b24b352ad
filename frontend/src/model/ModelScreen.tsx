import { SegmentedControl } from "@mantine/core";
import { JobCard } from "../jobs/JobStatus";
import { useProfiles } from "../profiles/useProfiles";
import { useItems, useProject } from "../project/context";
import { ScreenLink } from "../project/ScreenLink";
import { Columns } from "../ui/Columns";
import {
  formatBytes,
  formatCompact,
  formatCount,
  formatMilliseconds,
  formatPercent,
} from "../ui/format";
import { Notice } from "../ui/Notice";
import { Screen } from "../ui/Screen";
import { Stat } from "../ui/Stat";
import { useSearchParameter } from "../ui/useSearchParameter";
import { GraphView } from "./GraphView";
import { InputOutputPanel } from "./InputOutputPanel";
import { LayerTable } from "./LayerTable";
import { OperatorTable } from "./OperatorTable";
import { SkippedWeights } from "./SkippedWeights";

export default function ModelScreen() {
  const { model, summary } = useProject();
  const { totals, producer, opsets, problem } = summary;
  const { speed } = useProfiles();
  const hasSamples = useItems("dataset").items.length > 0;
  const [view, setView] = useSearchParameter("view");
  const viewSwitch = (
    <SegmentedControl
      size="xs"
      aria-label="View"
      data={[
        { value: "table", label: "Table" },
        { value: "graph", label: "Graph" },
      ]}
      value={view === "graph" ? view : "table"}
      onChange={setView}
    />
  );
  const versions = Object.entries(opsets).map(
    ([domain, version]) => `${domain.replace(/^ai\.onnx$/, "") || "opset"} ${version}`,
  );
  return (
    <Screen
      title="Model"
      description={[model.name, formatBytes(model.size), producer, ...versions]
        .filter(Boolean)
        .join(" · ")}
      actions={
        hasSamples ? (
          <ScreenLink to="optimize">Make it faster</ScreenLink>
        ) : (
          <ScreenLink to="data">Add samples</ScreenLink>
        )
      }
    >
      {model.job.state !== "succeeded" && <JobCard job={model.job} />}
      {problem && (
        <Notice kind="warning" title="The model does not run at these shapes">
          {problem}
        </Notice>
      )}
      {summary.dynamic_quantization && (
        <Notice kind="warning">{summary.dynamic_quantization}</Notice>
      )}
      <Columns minWidth={160}>
        <Stat
          label="Parameters"
          term="Parameters"
          value={formatCompact(totals.parameters)}
          detail={`${formatCompact(totals.prunable_elements)} in ${formatCount(totals.prunable_tensors, "prunable layer")}`}
        />
        <Stat
          label="MACs"
          term="MACs"
          value={formatCompact(totals.macs + totals.activation_macs)}
          detail={`${formatPercent((totals.macs - totals.skipped_macs) / (totals.macs + totals.activation_macs || 1))} in prunable layers`}
        />
        <Stat
          label="Sparsity"
          term="Sparsity"
          value={formatPercent(totals.sparsity)}
          detail={`${formatCompact(totals.zero_weights)} weights are zero`}
        />
        <Stat
          label="Latency"
          term="Latency"
          source={speed ? "Measured" : undefined}
          value={formatMilliseconds(speed?.baseline_ms)}
          detail={
            speed
              ? `in ONNX Runtime, on ${formatCount(speed.cores, "core")}`
              : "a profile will measure it"
          }
        />
      </Columns>
      <Columns>
        <InputOutputPanel />
        <OperatorTable />
      </Columns>
      {view === "graph" ? (
        <GraphView viewSwitch={viewSwitch} />
      ) : (
        <LayerTable viewSwitch={viewSwitch} />
      )}
      <SkippedWeights weights={summary.skipped_weights} />
    </Screen>
  );
}
