import type { Api } from "../api/client";
import { type Column, DataTable } from "../ui/DataTable";
import { formatCompact, formatCount, formatShape } from "../ui/format";
import { createNumberColumn } from "../ui/numericColumns";
import { Panel } from "../ui/Panel";

type Weight = Api["SkippedWeight"];

const COLUMNS: Column<Weight>[] = [
  { title: "Tensor", sortBy: ({ id }) => id, renderCell: ({ id }) => <span title={id}>{id}</span> },
  {
    title: "Operator",
    width: 110,
    sortBy: ({ op_type }) => op_type,
    renderCell: ({ op_type }) => op_type,
  },
  {
    title: "Shape",
    width: 142,
    hideWhenNarrow: true,
    renderCell: ({ shape }) => formatShape(shape),
  },
  createNumberColumn("Weights", ({ elements }) => elements, formatCompact),
  createNumberColumn("MACs", ({ macs }) => macs, formatCompact),
  { title: "Reason", renderCell: ({ reason }) => <span title={reason}>{reason}</span> },
];

export function SkippedWeights({ weights }: { weights: readonly Weight[] }) {
  if (weights.length === 0) return null;
  return (
    <Panel
      title="Weights that cannot be pruned"
      hint={`${formatCount(weights.length, "tensor")}, included in the totals.`}
    >
      <DataTable
        label="Weights that cannot be pruned"
        rows={weights}
        columns={COLUMNS}
        height={240}
      />
    </Panel>
  );
}
