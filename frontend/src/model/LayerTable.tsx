import { Select } from "@mantine/core";
import { type ReactNode, useMemo } from "react";
import { LayerDataTable } from "../layers/LayerDataTable";
import { LayerName } from "../layers/LayerName";
import { LayerSearch, useSearchedLayers } from "../layers/LayerSearch";
import { type LayerMetrics, useLayerMetrics } from "../layers/useLayerMetrics";
import { SENSITIVITY_SPARSITY } from "../profiles/curves";
import { useProject } from "../project/context";
import type { Column } from "../ui/DataTable";
import {
  formatCompact,
  formatInteger,
  formatMilliseconds,
  formatNumber,
  formatPercent,
  formatShape,
} from "../ui/format";
import { createMeterColumn, createNumberColumn } from "../ui/numericColumns";
import { Panel } from "../ui/Panel";
import { useSearchParameter } from "../ui/useSearchParameter";

const ALL_LAYERS = "All layers";

export function LayerTable({ viewSwitch }: { viewSwitch: ReactNode }) {
  const { getLayerName } = useProject();
  const layers = useLayerMetrics();

  const filters = useMemo(() => {
    const byName = new Map<string, (layer: LayerMetrics) => boolean>([[ALL_LAYERS, () => true]]);
    for (const { op_type } of layers) byName.set(op_type, (layer) => layer.op_type === op_type);
    byName.set("Dense", (layer) => layer.sparsity < 0.01);
    byName.set("Pruned", (layer) => layer.sparsity >= 0.01);
    byName.set("Shared or tied", (layer) => layer.tied || layer.nodes.length > 1);
    return byName;
  }, [layers]);
  const [filter, setFilter] = useSearchParameter("filter");
  const rows = useSearchedLayers(layers).filter(filters.get(filter ?? ALL_LAYERS) ?? Boolean);

  const columns: Column<LayerMetrics>[] = [
    {
      title: "Layer",
      term: "Layer",
      sortBy: ({ id }) => getLayerName(id),
      renderCell: ({ id }) => <LayerName id={id} />,
    },
    {
      title: "Operator",
      hideWhenNarrow: true,
      width: 86,
      sortBy: ({ op_type }) => op_type,
      renderCell: ({ op_type }) => op_type,
    },
    {
      title: "Shape",
      hideWhenNarrow: true,
      width: 142,
      renderCell: ({ shape }) => formatShape(shape),
    },
    {
      ...createNumberColumn("Weights", ({ elements }) => elements, formatCompact),
      hideWhenNarrow: true,
    },
    {
      ...createNumberColumn("Sparsity", ({ sparsity }) => sparsity, formatPercent),
      term: "Sparsity",
    },
    {
      ...createMeterColumn("MACs", "macs", layers, ({ macs }) => macs, formatCompact),
      term: "MACs",
    },
  ];
  const profileColumns: Column<LayerMetrics>[] = [
    createMeterColumn("Time", "time", layers, ({ ms }) => ms, formatMilliseconds),
    {
      ...createMeterColumn(
        "Sensitivity",
        "loss",
        layers,
        (layer) => layer.sensitivity,
        formatNumber,
      ),
      term: "Sensitivity",
    },
  ];
  const availableColumns = profileColumns.filter(({ sortBy }) =>
    layers.some((layer) => sortBy?.(layer) != null),
  );
  const profileHint = availableColumns.length
    ? `Times are measured; sensitivity is the loss at the highest profiled sparsity up to ${formatPercent(SENSITIVITY_SPARSITY)}.`
    : "A profile adds each layer's time and sensitivity.";
  return (
    <Panel
      title="Layers"
      hint={`${formatInteger(rows.length)} of ${formatInteger(layers.length)}. ${profileHint}`}
      actions={
        <>
          <LayerSearch />
          <Select
            size="xs"
            w={140}
            aria-label="Filter"
            data={[...filters.keys()]}
            value={filter ?? ALL_LAYERS}
            onChange={setFilter}
          />
          {viewSwitch}
        </>
      }
    >
      <LayerDataTable
        label="Layers"
        rows={rows}
        columns={[...columns, ...availableColumns]}
        height={560}
      />
    </Panel>
  );
}
