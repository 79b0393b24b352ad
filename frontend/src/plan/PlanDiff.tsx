import { Stack, Table } from "@mantine/core";
import type { Api } from "../api/client";
import { LayerDataTable } from "../layers/LayerDataTable";
import { LayerName } from "../layers/LayerName";
import { indexById } from "../profiles/curves";
import type { Column } from "../ui/DataTable";
import { formatCount, formatInteger, formatPercent, formatPoints } from "../ui/format";
import { Panel } from "../ui/Panel";
import { GOAL_KINDS } from "./goals";
import { usePlan } from "./usePlans";

type Layer = Api["LayerPlan"];

interface LayerChange {
  id: string;
  from: Layer;
  to: Layer;
}

function describeLayer({ sparsity, precision, excluded, pinned, removed }: Layer): string {
  const flags = [
    precision === "int8" && "int8",
    removed > 0 && `${formatPercent(removed)} removed`,
    excluded && "excluded",
    pinned && "pinned",
  ];
  return [formatPercent(sparsity), ...flags.filter(Boolean)].join(", ");
}

export function PlanDiff({ first, second }: Record<"first" | "second", Api["SavedPlan"]>) {
  const [a, b] = [usePlan(first).data?.plan, usePlan(second).data?.plan];
  if (!a || !b) return null;
  const secondLayers = indexById(b.layers);
  const changes = a.layers.flatMap((from): LayerChange[] => {
    const to = secondLayers.get(from.id);
    return to && describeLayer(to) !== describeLayer(from) ? [{ id: from.id, from, to }] : [];
  });
  const getSparsityDelta = ({ from, to }: LayerChange) => to.sparsity - from.sparsity;
  const columns: Column<LayerChange>[] = [
    { title: "Layer", renderCell: ({ id }) => <LayerName id={id} /> },
    {
      title: "First",
      header: first.name,
      numeric: true,
      renderCell: ({ from }) => describeLayer(from),
    },
    {
      title: "Second",
      header: second.name,
      numeric: true,
      renderCell: ({ to }) => describeLayer(to),
    },
    {
      title: "Change",
      width: 110,
      numeric: true,
      sortBy: getSparsityDelta,
      renderCell: (layerChange) =>
        `${getSparsityDelta(layerChange) > 0 ? "+" : ""}${formatPoints(100 * getSparsityDelta(layerChange))}`,
    },
  ];
  const body = Object.values(GOAL_KINDS).map(({ label, metric, formatValue }) => [
    label,
    formatValue(a.predicted?.[metric]),
    formatValue(b.predicted?.[metric]),
  ]);
  return (
    <Panel
      title="Difference"
      hint={`${formatInteger(changes.length)} of ${formatCount(a.layers.length, "layer")} differ.`}
    >
      <Stack>
        <Table data={{ head: ["Predicted", first.name, second.name], body }} />
        {changes.length > 0 && (
          <LayerDataTable
            label="Layers that differ"
            rows={changes}
            columns={columns}
            height={340}
          />
        )}
      </Stack>
    </Panel>
  );
}
