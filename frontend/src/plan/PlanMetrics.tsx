import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { useProject } from "../project/context";
import { Columns } from "../ui/Columns";
import {
  formatBytes,
  formatCount,
  formatInteger,
  formatMilliseconds,
  formatNumber,
  formatPercent,
  formatPoints,
  formatSpeedup,
} from "../ui/format";
import { Stat } from "../ui/Stat";
import type { Prediction } from "./goals";

interface Props {
  layers: readonly Api["LayerPlan"][];
  predicted: Prediction;
  speed: Api["SpeedProfile"] | null | undefined;
  loss: Api["LossProfile"];
}

export function PlanMetrics({ layers, predicted, speed, loss }: Props) {
  const { summary } = useProject();
  const { weight_bytes, parameters, prunable_elements } = summary.totals;
  // Only prunable weights change size. The other tensors' bytes are estimated by element count.
  const otherBytes = weight_bytes * (1 - prunable_elements / parameters);
  const prunedCount = layers.filter((layer) => layer.sparsity || layer.removed).length;
  const int8Count = layers.filter((layer) => layer.precision === "int8").length;
  const lossDescription = loss.basis === "weights" ? "rough: from the weights alone" : loss.metric;
  return (
    <Columns minWidth={160}>
      <Stat
        label="Speed-up"
        term="Speed-up"
        source="Predicted"
        value={formatSpeedup(predicted.speedup)}
        detail={
          speed
            ? `${formatMilliseconds(speed.baseline_ms)} → ${formatMilliseconds(predicted.latency_ms)} in ${getEngineLabel(speed.runtime)}`
            : "needs a speed profile"
        }
      />
      {loss.drops.length === 0 ? (
        <Stat
          label="Loss"
          term="Loss"
          source="Predicted"
          value={formatNumber(predicted.loss)}
          detail={lossDescription}
        />
      ) : (
        <Stat
          label="Quality drop"
          term="Quality drop"
          source="Predicted"
          value={formatPoints(predicted.drop)}
          detail={
            predicted.drop === null
              ? "unknown: beyond the profiled range"
              : `from ${formatCount(loss.samples, "sample")}`
          }
        />
      )}
      <Stat
        label="Sparsity"
        term="Sparsity"
        value={formatPercent(predicted.sparsity)}
        detail={`${formatInteger(prunedCount)} of ${formatCount(layers.length, "layer")} pruned${int8Count ? `, ${formatInteger(int8Count)} in int8` : ""}`}
      />
      <Stat
        label="Size"
        source="Predicted"
        value={formatBytes(predicted.size_bytes + otherBytes)}
        detail={`at best; now ${formatBytes(weight_bytes)}`}
      />
    </Columns>
  );
}
