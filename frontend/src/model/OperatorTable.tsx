import { getEngineLabel } from "../api/system";
import { useLayerMetrics } from "../layers/useLayerMetrics";
import { useProfiles } from "../profiles/useProfiles";
import { useProject } from "../project/context";
import { type Column, DataTable } from "../ui/DataTable";
import { formatCompact, formatInteger, formatMilliseconds } from "../ui/format";
import { createMeterColumn, createNumberColumn } from "../ui/numericColumns";
import { Panel } from "../ui/Panel";

interface OperatorRow {
  id: string;
  nodes?: number;
  macs?: number;
  ms?: number;
}

export function OperatorTable() {
  const { summary } = useProject();
  const { speed } = useProfiles();
  const layers = useLayerMetrics();

  const rowsByOperator = new Map<string, OperatorRow>(
    summary.operators.map(({ op_type: id, ...counts }) => [id, { id, ...counts }]),
  );
  const times = [
    ...layers.map(({ op_type, ms }) => [op_type, ms] as const),
    ...Object.entries(speed?.fixed_by_operator ?? {}),
  ];
  for (const [id, ms] of times) {
    if (ms !== undefined)
      rowsByOperator.set(id, {
        ...rowsByOperator.get(id),
        id,
        ms: ms + (rowsByOperator.get(id)?.ms ?? 0),
      });
  }
  const rows = [...rowsByOperator.values()].sort(
    (a, b) => (b.ms ?? 0) - (a.ms ?? 0) || (b.macs ?? 0) - (a.macs ?? 0),
  );
  const columns: Column<OperatorRow>[] = [
    { title: "Operator", sortBy: ({ id }) => id, renderCell: ({ id }) => id },
    createNumberColumn("Nodes", ({ nodes }) => nodes, formatInteger, 62),
    createMeterColumn("MACs", "macs", rows, ({ macs }) => macs || null, formatCompact),
    createMeterColumn("Time", "time", rows, ({ ms }) => ms, formatMilliseconds),
  ];
  const hint = speed
    ? `Measured in ${getEngineLabel(speed.runtime)}. A fused operator is counted under the operator that it was fused into.`
    : "Times appear once the model is profiled.";
  return (
    <Panel title="Time and MACs by operator" hint={hint}>
      <DataTable label="Operators" rows={rows} columns={columns} height={170} />
    </Panel>
  );
}
