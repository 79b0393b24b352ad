import { useMemo } from "react";
import type { Api } from "../api/client";
import { findSparsityIndex, indexById, SENSITIVITY_SPARSITY } from "../profiles/curves";
import { useProfiles } from "../profiles/useProfiles";
import { useProject } from "../project/context";

export type LayerMetrics = Api["LayerSummary"] & {
  ms?: number;
  sensitivity?: number;
};

/** Return each layer's summary with its profiled time and sensitivity, if available. */
export function useLayerMetrics(): LayerMetrics[] {
  const { summary } = useProject();
  const { speed, loss } = useProfiles();
  return useMemo(() => {
    const [speeds, losses] = [indexById(speed?.layers), indexById(loss?.layers)];
    return summary.layers.map((layer) => {
      const layerLoss = losses.get(layer.id);
      const sensitivity =
        layerLoss && !layerLoss.reason
          ? layerLoss.losses[findSparsityIndex(layerLoss.sparsities, SENSITIVITY_SPARSITY)]
          : undefined;
      return { ...layer, ms: speeds.get(layer.id)?.ms[0], sensitivity };
    });
  }, [summary, speed, loss]);
}
