import { Button, Stack } from "@mantine/core";
import { memo, useState } from "react";
import type { Api } from "../api/client";
import { Term } from "../glossary/Term";
import { LayerDataTable } from "../layers/LayerDataTable";
import { LayerName } from "../layers/LayerName";
import { LayerSearch, useSearchedLayers } from "../layers/LayerSearch";
import { indexById } from "../profiles/curves";
import { useProject } from "../project/context";
import { CellInput } from "../ui/CellInput";
import type { Column } from "../ui/DataTable";
import {
  formatCompact,
  formatInteger,
  formatMilliseconds,
  formatNumber,
  formatPercent,
} from "../ui/format";
import { Notice } from "../ui/Notice";
import { validateNumber } from "../ui/numbers";
import { createMeterColumn, createNumberColumn } from "../ui/numericColumns";
import { Panel } from "../ui/Panel";
import type { ParseResult } from "../ui/useCommittedText";
import { BulkActions } from "./BulkActions";
import { EXCLUDED, NO_OVERRIDE, type Override, updateOverrides } from "./goals";

type Layer = Api["LayerPlan"];

interface Props {
  layers: readonly Layer[];
  loss: Api["LossProfile"];
  overrides: readonly Override[];
  onChange: (overrides: Override[]) => void;
  /** Why the server rejected the goal. `layers` then belongs to an earlier or a fallback plan. */
  errorMessage: string | undefined;
}

/** An empty cell removes the pin. */
function parsePercentage(text: string): ParseResult<number | null> {
  return text ? validateNumber(text, { max: 100 }) : { value: null };
}

export const PlanTable = memo(({ layers, loss, overrides, onChange, errorMessage }: Props) => {
  const { getLayerName } = useProject();

  const rows = useSearchedLayers(layers);
  const [checkedIds, setCheckedIds] = useState<ReadonlySet<string>>(new Set());
  const overridesByLayer = new Map(overrides.map((override) => [override.layer, override]));
  const lossesById = indexById(loss.layers);
  const update = (ids: Iterable<string>, changes: Partial<Override>) =>
    onChange(updateOverrides(overrides, ids, changes));

  function toggleChecked(id: string) {
    const next = new Set(checkedIds);
    if (!next.delete(id)) next.add(id);
    setCheckedIds(next);
  }

  function getMode({ id }: Layer) {
    const override = overridesByLayer.get(id);
    return override?.exclude ? "excluded" : override?.sparsity == null ? "planned" : "pinned";
  }

  const allChecked = rows.length > 0 && rows.every(({ id }) => checkedIds.has(id));
  const precisionColumn: Column<Layer> = {
    title: "Precision",
    term: "Int8",
    width: 120,
    sortBy: (layer) => layer.precision,
    renderCell: ({ id, precision, excluded }) => (
      <select
        aria-label={`Precision of ${getLayerName(id)}`}
        disabled={excluded || !lossesById.get(id)?.int8_losses.length}
        value={overridesByLayer.get(id)?.precision ?? ""}
        onChange={({ target }) =>
          update([id], { precision: (target.value || null) as Override["precision"] })
        }
      >
        <option value="">{overridesByLayer.get(id)?.precision ? "as planned" : precision}</option>
        <option value="float">pin float</option>
        <option value="int8">pin int8</option>
      </select>
    ),
  };
  const columns: Column<Layer>[] = [
    {
      title: "Selection",
      width: 32,
      header: (
        <input
          type="checkbox"
          aria-label="Select all listed layers"
          checked={allChecked}
          onChange={() => setCheckedIds(new Set(allChecked ? [] : rows.map(({ id }) => id)))}
        />
      ),
      renderCell: ({ id }) => (
        <input
          type="checkbox"
          aria-label={`Select ${getLayerName(id)}`}
          checked={checkedIds.has(id)}
          onChange={() => toggleChecked(id)}
        />
      ),
    },
    {
      title: "Layer",
      term: "Layer",
      sortBy: ({ id }) => getLayerName(id),
      renderCell: ({ id }) => <LayerName id={id} />,
    },
    {
      title: "Mode",
      term: "Pin",
      width: 112,
      sortBy: getMode,
      renderCell(layer) {
        const consumer = loss.layers.find(({ feeders }) => feeders.includes(layer.id));
        const reason = lossesById.get(layer.id)?.reason;
        if (reason && consumer)
          return (
            <span
              title={`Its outputs are removed with the inputs of ${getLayerName(consumer.id)}.`}
            >
              coupled
            </span>
          );
        if (reason) return <span title={reason}>not prunable</span>;
        const pinned = { exclude: false, sparsity: layer.sparsity };
        const changes = { planned: NO_OVERRIDE, pinned, excluded: EXCLUDED };
        return (
          <select
            aria-label={`Mode of ${getLayerName(layer.id)}`}
            data-changed={getMode(layer) !== "planned" || undefined}
            value={getMode(layer)}
            onChange={({ target }) =>
              update([layer.id], changes[target.value as keyof typeof changes])
            }
          >
            {Object.keys(changes).map((name) => (
              <option key={name}>{name}</option>
            ))}
          </select>
        );
      },
    },
    {
      title: "Sparsity (%)",
      term: "Sparsity",
      width: 100,
      numeric: true,
      sortBy: (layer) => layer.sparsity,
      renderCell: ({ id, sparsity }) =>
        lossesById.get(id)?.reason ? (
          "–"
        ) : (
          <CellInput
            label={`Sparsity of ${getLayerName(id)}`}
            numeric
            text={`${Number((100 * (overridesByLayer.get(id)?.sparsity ?? sparsity)).toFixed(1))}`}
            parse={parsePercentage}
            onCommit={(percentage) =>
              update([id], { exclude: false, sparsity: percentage && percentage / 100 })
            }
          />
        ),
    },
    ...(loss.groups.length
      ? [
          createNumberColumn<Layer>(
            "Units removed",
            ({ removed }) => removed || null,
            formatPercent,
            116,
          ),
        ]
      : []),
    ...(loss.layers.some((layer) => layer.int8_losses.length) ? [precisionColumn] : []),
    {
      ...createNumberColumn("Weights", ({ weights }) => weights, formatCompact),
      hideWhenNarrow: true,
    },
    {
      ...createNumberColumn("Time before", ({ dense_ms }) => dense_ms, formatMilliseconds, 100),
      hideWhenNarrow: true,
    },
    createMeterColumn("Time after", "time", layers, ({ ms }) => ms, formatMilliseconds),
    {
      ...createMeterColumn("Loss", "loss", layers, ({ loss }) => loss, formatNumber),
      term: "Loss",
    },
  ];

  const resetButton = overrides.length > 0 && (
    <Button size="xs" variant="default" onClick={() => onChange([])}>
      Reset all {formatInteger(overrides.length)}
    </Button>
  );
  return (
    <Panel
      title="Layers"
      hint={
        <>
          Type a sparsity to <Term name="Pin">pin</Term> a layer, or select several. Times and
          losses are predicted.
          {loss.pattern === "structured" &&
            " Here a sparsity is the fraction of the layer's inputs that is removed."}
        </>
      }
      actions={
        <>
          {resetButton}
          <LayerSearch />
        </>
      }
    >
      <LayerDataTable label="Planned layers" rows={rows} columns={columns} />
      <Stack gap={0} pos="sticky" bottom={0} bg="var(--mantine-color-body)">
        {errorMessage && (
          <Notice kind="warning" title="The table shows another plan, as the goal was rejected">
            {errorMessage}
          </Notice>
        )}
        {checkedIds.size > 0 && (
          <BulkActions
            layerIds={[...checkedIds]}
            prunableIds={[...checkedIds].filter((id) => !lossesById.get(id)?.reason)}
            update={update}
          />
        )}
      </Stack>
    </Panel>
  );
});
