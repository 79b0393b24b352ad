import { memo } from "react";
import type { Api } from "../api/client";
import { LayerChart, type LayerSeries } from "../layers/LayerChart";
import { formatPercent } from "../ui/format";
import { Panel } from "../ui/Panel";

export const SparsityByLayer = memo(({ layers }: { layers: readonly Api["LayerPlan"][] }) => {
  const getSparsities = (precision: string) =>
    layers.map((layer) => (layer.precision === precision ? layer.sparsity : null));
  const series: LayerSeries[] = [
    { name: "In float", color: "sparsity", values: getSparsities("float") },
  ];
  if (layers.some((layer) => layer.precision === "int8")) {
    series.push({ name: "In int8", color: "int8", values: getSparsities("int8") });
  }
  if (layers.some(({ removed }) => removed > 0)) {
    series.unshift({
      name: "Input units removed",
      color: "macs",
      values: layers.map(({ removed }) => removed || null),
    });
  }
  return (
    <Panel title="Sparsity by layer">
      <LayerChart
        label="Sparsity by layer"
        axisName="Sparsity"
        formatValue={formatPercent}
        max={1}
        height={180}
        ids={layers.map(({ id }) => id)}
        series={series}
        sideBySide={series[0]?.color === "macs"}
      />
    </Panel>
  );
});
