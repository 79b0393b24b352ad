import { Button, Group, Text } from "@mantine/core";
import { useState } from "react";
import { ActionButton } from "../ui/ActionButton";
import { formatCount } from "../ui/format";
import { NumberField } from "../ui/NumberField";
import { EXCLUDED, NO_OVERRIDE, type Override } from "./goals";

interface Props {
  layerIds: readonly string[];
  /** The subset of `layerIds` that can be pinned. */
  prunableIds: readonly string[];
  update: (layerIds: readonly string[], changes: Partial<Override>) => void;
}

/** Pins, excludes or resets the layers that are selected in the plan's table. */
export function BulkActions({ layerIds, prunableIds, update }: Props) {
  const [sparsity, setSparsity] = useState(0.5);
  const skippedCount = layerIds.length - prunableIds.length;
  return (
    <Group gap="xs" py="xs">
      <Text size="sm" fw={550} mr="xs">
        {formatCount(layerIds.length, "layer")} selected
      </Text>
      <ActionButton
        size="xs"
        variant="default"
        disabled={prunableIds.length === 0}
        onClick={() => update(prunableIds, { exclude: false, sparsity })}
      >
        Pin at
      </ActionButton>
      <NumberField
        aria-label="Sparsity to pin"
        size="xs"
        w={90}
        mr="xs"
        unit="%"
        scale={100}
        max={100}
        value={sparsity}
        onChange={setSparsity}
      />
      <Button size="xs" variant="default" onClick={() => update(layerIds, EXCLUDED)}>
        Exclude
      </Button>
      <Button size="xs" variant="default" onClick={() => update(layerIds, NO_OVERRIDE)}>
        Reset
      </Button>
      {skippedCount > 0 && (
        <Text size="xs" c="dimmed">
          Pinning skips {formatCount(skippedCount, "layer")} that cannot be pruned.
        </Text>
      )}
    </Group>
  );
}
