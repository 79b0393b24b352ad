import type { ComponentProps } from "react";
import { DataTable } from "../ui/DataTable";
import { useSelectedLayer } from "./useSelectedLayer";

/** A table with one row per layer, bound to the global layer selection. */
export function LayerDataTable<Row extends { id: string }>(
  props: ComponentProps<typeof DataTable<Row>>,
) {
  const [selected, select] = useSelectedLayer();
  return <DataTable {...props} selected={selected} onSelect={select} />;
}
